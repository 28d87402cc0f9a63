#pragma once

#include <string>
#include <vector>

namespace lockstep::detail::os {

/// A shared library that is loaded at run time, and stays loaded.
class Library {
 public:
  /// Loads the first of the paths or names that can be loaded, or throws.
  explicit Library(const std::vector<std::string>& candidates);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
};

}  // namespace lockstep::detail::os
