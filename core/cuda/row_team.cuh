#pragma once

// How a GPU runs a formula on each row. kernels/row_formulas.hpp explains teams.

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail::cuda {

/// The team in which all of a block's threads share a row.
struct WholeBlock {
  __device__ static std::int64_t first() { return threadIdx.x; }
  __device__ static std::int64_t step() { return kBlockThreads; }

  template <class T, class Function>
  __device__ static T combine(T partial, Function op) {
    __shared__ T values[kBlockThreads];
    const int thread = static_cast<int>(threadIdx.x);
    values[thread] = partial;
    __syncthreads();
    for (int half = kBlockThreads / 2; half > 0; half /= 2) {
      if (thread < half) values[thread] = op(values[thread], values[thread + half]);
      __syncthreads();
    }
    const T result = values[0];
    __syncthreads();  // Every thread must read the result before the next call overwrites it.
    return result;
  }
};

template <class Job>
__global__ void thread_per_row_kernel(std::int64_t rows, Job job) {
  for (std::int64_t row = first_item(); row < rows; row += item_step())
    job.template run<OneThread>(row);
}

template <class Job>
__global__ void block_per_row_kernel(std::int64_t rows, Job job) {
  for (std::int64_t row = blockIdx.x; row < rows; row += gridDim.x)
    job.template run<WholeBlock>(row);
}

/// Launches `job.run<Team>(row)` for each row. A short row gets one thread, and a long row a block.
template <class Job>
void launch_for_rows(CudaBackend& backend, std::int64_t rows, std::int64_t width, const Job& job) {
  constexpr std::int64_t kLongestShortRow = 32;
  if (width <= kLongestShortRow)
    return launch_for_items(backend, rows, thread_per_row_kernel<Job>, rows, job);
  launch_for_tiles(backend, rows, block_per_row_kernel<Job>, rows, job);
}

}  // namespace lockstep::detail::cuda
