#pragma once

// A stand-in for the CUDA runtime, cuBLAS and NCCL, for tests only. docs/gpu.md says what it
// checks. This header is what tests may ask of it.

#include <cstdint>
#include <set>

namespace sim {

struct Counters {
  std::int64_t allocations = 0;     ///< Of device or pinned memory.
  std::int64_t stream_waits = 0;    ///< Times that the host asked whether a stream was done.
  std::int64_t launches = 0;        ///< Kernels, products, collectives and copies within a GPU.
  std::int64_t graph_launches = 0;  ///< What runs inside a graph is not counted above.
  std::int64_t communicators = 0;   ///< Those of NCCL that are alive now.
};
Counters counters();

/// The GPUs on which this process has made a context.
std::set<int> contexts();

/// From now on no queued work finishes, as behind a collective whose peer is gone.
void stall_gpus();
/// From now on this process's NCCL calls never reach the other ranks.
void stall_nccl();
/// From now on NCCL reports an asynchronous error.
void break_network();

}  // namespace sim
