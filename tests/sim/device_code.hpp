#pragma once

// Supplies what nvcc has built in. It is included before every .cu file that the simulator
// compiles.

#include <tuple>

#include <cuda_runtime.h>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.

// Inline everything that a kernel calls. Otherwise the linker could pick the CPU backend's copy of
// a function, whose memory accesses are not checked.
#undef __global__
#define __global__ __attribute__((flatten))

// Blocks run one at a time, so they can all use the same static variable as shared memory.
#undef __shared__
#define __shared__ static

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 gridDim;

void __syncthreads();

// Simulated threads take turns, and switch only at barriers, so this needs no lock.
inline int atomicCAS(int* place, int expected, int wanted) {
  const int found = *place;
  if (found == expected) *place = wanted;
  return found;
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sim {

/// Runs a kernel by calling `thread(closure)` once for each of its threads.
cudaError_t run_kernel(const cudaLaunchConfig_t& config, std::size_t argument_bytes,
                       void (*thread)(const void* closure), const void* closure,
                       std::size_t closure_bytes);

/// Replaces cudaLaunchKernelEx. The real one erases the kernel's type, which the simulator needs in
/// order to call it.
template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   const Arguments&... arguments) {
  constexpr std::size_t kBytes = sizeof(std::tuple<Parameters...>);
  const auto call = [=] { kernel(arguments...); };
  static_assert((std::is_trivially_copyable_v<Arguments> && ...), "CUDA copies arguments as bytes");
  return run_kernel(
      *config, kBytes, [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); },
      &call, sizeof(call));
}

}  // namespace sim

#define cudaLaunchKernelEx sim::launch
