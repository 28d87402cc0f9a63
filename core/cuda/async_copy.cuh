#pragma once

// Copies from global to shared memory that go on while the thread computes, and use no registers.
// The simulator, and a GPU before Ampere, copy at once instead.

#include <lockstep/core/cuda/pack.cuh>

namespace lockstep::detail::cuda {

/// Starts to copy 16 aligned bytes to shared memory. If `exists` is false, it writes zeros instead.
__device__ inline void start_copy(void* to, const void* from, bool exists) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))), "l"(from),
                 "r"(exists ? 16 : 0)
               : "memory");
#else
  using Bytes = Pack<std::uint32_t, 4>;
  *static_cast<Bytes*>(to) = exists ? *static_cast<const Bytes*>(from) : Bytes{};
#endif
}

/// Waits until the whole block has called it, and all the block's copies have arrived.
__device__ inline void finish_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
  __syncthreads();
}

}  // namespace lockstep::detail::cuda
