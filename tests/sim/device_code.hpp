#pragma once

// Supplies what nvcc has built in. It is included before every .cu file that the simulator
// compiles.

#include <cstdint>
#include <cstring>
#include <tuple>

#include <cuda_runtime.h>

namespace sim {

/// Waits for the calling thread's whole warp, and returns the `value` that lane `source` gave.
std::uint64_t shuffle(unsigned mask, std::uint64_t value, unsigned source);

}  // namespace sim

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.

// Inline everything that a kernel calls. Otherwise the linker could pick the CPU backend's copy of
// a function, whose memory accesses are not checked.
#undef __global__
#define __global__ __attribute__((flatten))

#undef __launch_bounds__
#define __launch_bounds__(...)

// Blocks run one at a time, so they can all use the same static variable as shared memory.
#undef __shared__
#define __shared__ static

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 gridDim;

void __syncthreads();

template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8)
T __shfl_sync(unsigned mask, T value, int source) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = sim::shuffle(mask, bits, source);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

// Simulated threads switch only at barriers and shuffles, so this needs no lock.
inline int atomicCAS(int* place, int expected, int wanted) {
  const int found = *place;
  if (found == expected) *place = wanted;
  return found;
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sim {

/// Runs a kernel by calling `thread(closure)` once for each of its threads.
cudaError_t run_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                       std::size_t argument_bytes, void (*thread)(const void* closure),
                       const void* closure, std::size_t closure_bytes);

/// Replaces cudaLaunchKernelEx. The real one erases the kernel's type, which the simulator needs in
/// order to call it.
template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   const Arguments&... arguments) {
  constexpr std::size_t kBytes = sizeof(std::tuple<Parameters...>);
  const auto call = [=] { kernel(arguments...); };
  static_assert((std::is_trivially_copyable_v<Arguments> && ...), "CUDA copies arguments as bytes");
  return run_kernel(
      *config, reinterpret_cast<const void*>(kernel), kBytes,
      [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); }, &call, sizeof(call));
}

}  // namespace sim

#define cudaLaunchKernelEx sim::launch
