#pragma once

// The simulator replaces the CUDA runtime, cuBLAS, cuDNN and NCCL in tests. docs/gpu-simulator.md
// says what it checks. This header lets a test read its counters and inject failures.

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

namespace sim {

struct Counters {
  std::int64_t allocations = 0;     ///< Allocations of device or pinned memory.
  std::int64_t stream_waits = 0;    ///< The host's queries of whether a stream has finished.
  std::int64_t launches = 0;        ///< Kernels, products, collectives and copies within a GPU.
  std::int64_t graph_launches = 0;  ///< The work inside a graph does not count in `launches`.
  std::int64_t communicators = 0;   ///< The NCCL communicators that are alive now.
  std::int64_t plans_built = 0;     ///< The cuDNN execution plans that have been finalized.
  std::int64_t convolutions = 0;    ///< The convolutions that cuDNN has run, also inside graphs.
};
Counters counters();

/// The device memory that some launches use, in bytes of whole 32-byte sectors.
struct Traffic {
  Traffic& operator+=(const Traffic& more) {
    launches += more.launches;
    moved += more.moved;
    requested += more.requested;
    return *this;
  }

  std::int64_t launches = 0;
  /// The sectors that each launch reads plus those that it writes, however often it does so. That
  /// is what a GPU moves if its caches serve all repeats within a launch, and none between
  /// launches.
  std::int64_t moved = 0;
  /// The sectors that each load and store of each warp touches. Passing over the data again adds to
  /// this, and so does an access that is not coalesced.
  std::int64_t requested = 0;
};
/// Calls `work`, and returns the traffic of each kernel that it ran, by name. The libraries'
/// kernels are named "product", "batched product" and "convolution". Collectives are left out.
std::map<std::string, Traffic> traffic_of(const std::function<void()>& work);

/// The GPUs on which this process has made a context.
std::set<int> contexts();

/// From now on, no queued work finishes. That imitates a collective whose peer has died.
void stall_gpus();
/// From now on this process's NCCL calls never reach the other ranks.
void stall_nccl();
/// From now on NCCL reports an asynchronous error.
void break_network();
/// While this is on, cuDNN's heuristics suggest no engine for any convolution.
void withhold_engines(bool withhold);

}  // namespace sim
