#pragma once

// This folder holds the library's calls to the operating system.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail::os {

/// Empty when the variable is unset or blank.
std::optional<std::string> get_env(const char* name);
/// Throws when the variable is set to anything but a whole number from 1 to `most`.
std::optional<int> get_env_count(const char* name, int most);
void set_env(const char* name, const std::string& value);
/// Sets a variable, unless the user has.
void suggest_env(const char* name, const char* value);
void unset_env(const char* name);

/// The text for the error of the last system call.
std::string last_error();

/// Under OMP_PROC_BIND or OMP_PLACES, OpenMP pins the main thread to one core before `main`, and a
/// new process would inherit that. These are then the cores that the process really has; else none.
std::vector<int> openmp_bound_cores();
/// The cores that this process may run on, whatever OpenMP has done.
std::vector<int> allowed_cores();

/// The cores that the calling process's cgroups allow, rounded down, if they set a quota.
/// `root` is put before /proc and /sys, for tests.
std::optional<int> cgroup_core_limit(const std::string& root = "");

}  // namespace lockstep::detail::os
