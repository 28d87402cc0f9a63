#pragma once

// The simulator replaces the CUDA runtime, cuBLAS, cuDNN and NCCL in tests. docs/gpu.md says what
// it checks. This header lets a test read its counters and inject failures.

#include <cstdint>
#include <set>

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
