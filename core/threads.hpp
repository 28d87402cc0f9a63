#pragma once

/// \file
/// How many threads the CPU kernels use.

namespace lockstep {

/// Returns the number of cores that this process may use, which is at least 1. That is the cores in
/// its CPU affinity mask, or its cgroup's CPU quota if that is smaller.
int usable_cores();

/// Returns the number of threads that CPU kernels use when this thread calls them.
int get_num_threads();
/// Sets the number of threads that CPU kernels use when this thread calls them. `dist::run` sets it
/// for each rank. Throws `Error` unless `threads` is from 1 to 1024.
void set_num_threads(int threads);

}  // namespace lockstep
