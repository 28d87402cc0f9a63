#pragma once

// Included before every .cu file that the simulator compiles: what nvcc would have supplied.

#include <tuple>

#include <cuda_runtime.h>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.

// What a kernel calls is inlined, or the linker could pick the CPU code's unchecked copy of it.
#undef __global__
#define __global__ __attribute__((flatten))

// Blocks run one at a time, so one copy serves them all.
#undef __shared__
#define __shared__ static

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 gridDim;

void __syncthreads();

// Threads switch only at barriers, so this needs no lock.
inline int atomicCAS(int* place, int expected, int wanted) {
  const int found = *place;
  if (found == expected) *place = wanted;
  return found;
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sim {

cudaError_t run_kernel(const cudaLaunchConfig_t& config, std::size_t argument_bytes,
                       void (*thread)(const void* closure), const void* closure,
                       std::size_t closure_bytes);

/// CUDA's own launcher forgets the kernel's type, without which it cannot be called.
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
