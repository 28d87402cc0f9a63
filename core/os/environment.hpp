#pragma once

// Environment variables, and the cores that the process may use.

#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail::os {

/// Returns the variable's value, or nothing if it is unset or empty.
std::optional<std::string> get_env(const char* name);
/// Returns the variable's value as an integer, or nothing if it is unset or empty. Throws if it
/// holds anything but an integer from 1 to `most`.
std::optional<int> get_env_count(const char* name, int most);
/// Returns whether the variable is 1. Throws if it is set to anything but 0 or 1.
bool get_env_flag(const char* name);
/// Sets a variable, replacing any value that it had.
void set_env(const char* name, const std::string& value);
/// Sets a variable only if it is unset, so that the user's own value wins.
void set_env_default(const char* name, const char* value);
void unset_env(const char* name);

/// Returns the message for the current `errno`.
std::string last_error();

/// Returns the cores that OpenMP binds its threads to, or none if it does not bind them.
///
/// With OMP_PROC_BIND or OMP_PLACES set, OpenMP pins the main thread to one core before `main`. The
/// affinity mask then no longer shows the process's cores, and a child would inherit that mask.
std::vector<int> openmp_bound_cores();
/// Returns the cores that this process may run on, even if OpenMP has pinned the main thread.
std::vector<int> allowed_cores();

/// Returns the tightest CPU quota of this process's cgroups, or nothing if they set none. It is in
/// cores, rounded down to at least 1. Tests pass a `root` folder that holds their own /proc and
/// /sys.
std::optional<int> cgroup_core_limit(const std::string& root = "");

}  // namespace lockstep::detail::os
