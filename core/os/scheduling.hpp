#pragma once

namespace lockstep::detail::os {

/// Asks for short time slices for the calling thread. When it wakes, it then interrupts a thread
/// that is computing, instead of waiting until that one's slice has ended. Its share of the CPU
/// stays the same. Linux before 6.12 ignores the request.
void prefer_short_time_slices();

/// Lets the calling thread run on all of the process's cores. With OMP_PROC_BIND, OpenMP pins the
/// main thread to one core, and a thread that it starts would otherwise stay on that core too.
void use_all_cores();

}  // namespace lockstep::detail::os
