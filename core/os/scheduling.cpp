#include <cstdint>

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/scheduling.hpp>

namespace lockstep::detail::os {

void prefer_short_time_slices() {
  // This is Linux's `sched_attr`, which the C library declares only from glibc 2.41 on.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t slice_nanoseconds, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0) return;
  attributes.slice_nanoseconds = 100'000;  // The shortest that Linux allows.
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void use_all_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  for (const int core : openmp_bound_cores()) CPU_SET(core, &cores);
  if (CPU_COUNT(&cores) > 0) sched_setaffinity(0, sizeof(cores), &cores);
}

}  // namespace lockstep::detail::os
