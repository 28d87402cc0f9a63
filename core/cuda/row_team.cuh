#pragma once

// How a GPU runs a formula on each row. kernels/row_formulas.hpp explains teams.

#include <lockstep/core/cuda/warp.cuh>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail::cuda {

/// Stores a value that the caches may drop first. That leaves more room for the input's row, which
/// most formulas read several times.
template <class T>
__device__ void store_streaming(T* place, T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_floating_point_v<T>) {
    __stcs(place, value);
  } else
#endif
    *place = value;
}

/// The loops of a team of `threads` threads, each of which loads several elements at a time.
template <class Team, int threads>
struct TeamLoops {  // NOLINT(bugprone-crtp-constructor-accessibility): teams have no objects.
  static constexpr int kLanes = threads, kBatch = 8;

  __device__ static std::int64_t first() { return threadIdx.x % threads; }
  __device__ static std::int64_t step() { return threads; }

  template <class T, class Term, class Function>
  __device__ static T fold(std::int64_t count, T start, Term term, Function op) {
    for_each_loaded<kBatch>(first(), count, step(), term,
                            [&](std::int64_t /*i*/, auto value) { start = op(start, value); });
    return Team::combine(start, op);
  }

  template <class T, class Value>
  __device__ static void fill(T* out, std::int64_t count, Value value) {
    for_each_loaded<kBatch>(first(), count, step(), value, [&](std::int64_t i, auto result) {
      store_streaming(out + i, T(result));
    });
  }
};

/// The team in which a warp's lanes share a row.
struct OneWarp : TeamLoops<OneWarp, kWarpLanes> {
  template <class T, class Function>
  __device__ static T combine(T partial, Function op) {
    return combine_lanes(partial, op);
  }
};

/// The team in which all of a block's threads share a row.
struct WholeBlock : TeamLoops<WholeBlock, kBlockThreads> {
  template <class T, class Function>
  __device__ static T combine(T partial, Function op) {
    __shared__ T of_warp[kBlockWarps];
    partial = combine_lanes(partial, op);
    if (own_lane() == 0) of_warp[own_warp()] = partial;
    __syncthreads();
    T total = of_warp[0];
    for (int warp = 1; warp < kBlockWarps; ++warp) total = op(total, of_warp[warp]);
    __syncthreads();  // Every thread must have read these before the next call overwrites them.
    return total;
  }
};

template <class Job, class Team>
__global__ void row_kernel(std::int64_t rows, Job job) {
  for (std::int64_t row = first_item() / Team::step(); row < rows;
       row += item_step() / Team::step())
    job.template run<Team>(row);
}

/// Launches `job.run<Team>(row)` for each row. The team depends only on the width, so a row's
/// result does not depend on how many others there are.
template <class Job>
void launch_for_rows(CudaBackend& backend, std::int64_t rows, std::int64_t width, const Job& job) {
  constexpr std::int64_t kWidestForThread = 16, kWidestForWarp = 1024;
  if (width <= kWidestForThread)
    return launch_for_items(backend, rows, row_kernel<Job, OneThread>, rows, job);
  if (width <= kWidestForWarp)
    return launch_for_items(backend, rows * kWarpLanes, row_kernel<Job, OneWarp>, rows, job);
  launch_for_tiles(backend, rows, row_kernel<Job, WholeBlock>, rows, job);
}

}  // namespace lockstep::detail::cuda
