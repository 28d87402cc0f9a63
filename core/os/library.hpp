#pragma once

#include <string>
#include <vector>

namespace lockstep::detail::os {

/// A shared library that is loaded at run time with `dlopen`. It is never unloaded.
class Library {
 public:
  /// Loads the first of these paths or names that works. Throws if none does.
  explicit Library(const std::vector<std::string>& candidates);

  /// Returns the library's function with that name. Throws if there is none.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
};

}  // namespace lockstep::detail::os
