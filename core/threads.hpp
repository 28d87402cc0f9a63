#pragma once

namespace lockstep {

/// The cores that this process may use: its CPU affinity, capped by its cgroup's quota.
int usable_cores();

/// How many threads the calling thread's CPU kernels use. `dist::run` sets it for each rank.
int get_num_threads();
void set_num_threads(int threads);

}  // namespace lockstep
