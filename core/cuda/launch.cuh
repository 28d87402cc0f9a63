#pragma once

// Helpers that launch kernels and loop inside them. Kernels must keep to the subset of CUDA that
// the simulator in tests/sim can run: no <<<>>>, and no waiting between blocks.

#include <algorithm>

#include <lockstep/core/cuda/cuda_backend.hpp>

namespace lockstep::detail::cuda {

constexpr int kBlockThreads = 256;

LOCKSTEP_HOST_DEVICE constexpr std::int64_t divide_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step;
}

// A thread handles the items first_item(), first_item() + item_step(), and so on. This is known as
// a grid-stride loop. CUDA's indices are 32-bit, so both functions widen them before multiplying.
__device__ inline std::int64_t first_item() {
  return std::int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}
__device__ inline std::int64_t item_step() { return std::int64_t{gridDim.x} * kBlockThreads; }

/// Calls `use(i, load(i))` for i = first, first + step, and so on before `end`. A load from memory
/// takes hundreds of cycles, so the thread starts `batch` of them before it uses any. The compiler
/// cannot arrange that itself, since it must assume that a store may change what is loaded next.
template <int batch, class Index, class Load, class Use>
__device__ void for_each_loaded(Index first, Index end, Index step, const Load& load,
                                const Use& use) {
#pragma unroll 1
  for (; first + (batch - 1) * step < end; first += batch * step) {
    decltype(load(first)) loaded[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) loaded[i] = load(first + i * step);
#pragma unroll
    for (int i = 0; i < batch; ++i) use(first + i * step, loaded[i]);
  }
  if constexpr (batch > 1) for_each_loaded<(batch > 4 ? 4 : 1)>(first, end, step, load, use);
}

/// Launches a kernel in which each block handles one tile of work at a time. `tiles` must be at
/// least 1.
template <class... Parameters, class... Arguments>
void launch_for_tiles(CudaBackend& backend, std::int64_t tiles, void (*kernel)(Parameters...),
                      const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(std::min(tiles, backend.max_blocks())));
  config.blockDim = dim3(kBlockThreads);
  config.stream = backend.compute_stream().use();
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

/// Launches a kernel in which each thread handles one item at a time. `items` must be at least 1.
template <class Kernel, class... Arguments>
void launch_for_items(CudaBackend& backend, std::int64_t items, Kernel kernel,
                      const Arguments&... arguments) {
  launch_for_tiles(backend, divide_up(items, kBlockThreads), kernel, arguments...);
}

/// Writes a `BadIndex` to `slot`, unless another thread has already reported one.
__device__ inline void report(BadIndex* slot, BadIndex::Kind kind, std::int64_t position,
                              std::int64_t value, std::int64_t limit, double target = 0) {
  if (atomicCAS(&slot->kind, BadIndex::kNone, kind) != BadIndex::kNone) return;
  slot->position = position;
  slot->value = value;
  slot->limit = limit;
  slot->target = target;
}

}  // namespace lockstep::detail::cuda
