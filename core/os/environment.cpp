#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <system_error>
#include <thread>

#include <omp.h>
#include <sched.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/threads.hpp>

namespace lockstep {
namespace detail::os {
namespace {

/// Reads the CPU quota of one cgroup folder, in cores. It understands cgroup versions 1 and 2.
std::optional<int> quota_in(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::clamp<std::int64_t>(quota / period, 1, INT32_MAX));
}

}  // namespace

std::optional<std::string> get_env(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<int> get_env_count(const char* name, int most) {
  const std::optional<std::string> text = get_env(name);
  if (!text) return std::nullopt;
  int count = 0;
  const char* end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, count);
  if (error != std::errc{} || stop != end || count < 1 || count > most) {
    fail("[{}] {} is not a whole number from 1 to {}", name, quote(*text), most);
  }
  return count;
}

bool get_env_flag(const char* name) {
  const std::string value = get_env(name).value_or("0");
  if (value != "0" && value != "1") fail("[{}] {} is not 0 or 1", name, quote(value));
  return value == "1";
}

void set_env(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }
void set_env_default(const char* name, const char* value) { setenv(name, value, 0); }
void unset_env(const char* name) { unsetenv(name); }

std::string last_error() { return std::generic_category().message(errno); }

std::vector<int> openmp_bound_cores() {
  std::vector<int> cores;
  if (omp_get_proc_bind() == omp_proc_bind_false) return cores;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const std::size_t known = cores.size();
    cores.resize(known + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data() + known);
  }
  return cores;
}

std::vector<int> allowed_cores() {
  std::vector<int> cores = openmp_bound_cores();
  if (!cores.empty()) return cores;
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed)) cores.push_back(core);
    }
  } else {
    cores.resize(std::thread::hardware_concurrency());
    std::iota(cores.begin(), cores.end(), 0);
  }
  return cores;
}

std::optional<int> cgroup_core_limit(const std::string& root) {
  std::optional<int> limit;
  std::ifstream memberships(root + "/proc/self/cgroup");
  // A line is "id:controllers:path"; version 2 leaves the controllers blank.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    const bool version_1 = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!version_1 && !controllers.empty()) continue;
    const std::string mount = root + (version_1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    // The quota of every ancestor cgroup applies too, so walk up to the root.
    for (std::size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      if (const auto quota = quota_in(mount + path))
        limit = std::min(*quota, limit.value_or(*quota));
    }
  }
  return limit;
}

}  // namespace detail::os

int usable_cores() {
  const auto cores = static_cast<int>(detail::os::allowed_cores().size());
  return std::max(1, std::min(cores, detail::os::cgroup_core_limit().value_or(cores)));
}

}  // namespace lockstep
