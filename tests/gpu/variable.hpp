#pragma once

#include <string>

#include <lockstep/core/non_copyable.hpp>
#include <lockstep/core/os/environment.hpp>

namespace test {

/// Sets an environment variable while it lives.
class ScopedVariable : lockstep::detail::NonCopyable {
 public:
  ScopedVariable(const char* name, const std::string& value)
      : name_(name), before_(lockstep::detail::os::get_env(name).value_or("")) {
    lockstep::detail::os::set_env(name, value);
  }
  ~ScopedVariable() { lockstep::detail::os::set_env(name_, before_); }

 private:
  const char* name_;
  std::string before_;
};

}  // namespace test
