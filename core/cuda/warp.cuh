#pragma once

// Reductions across threads. The 32 threads of a warp, which are called its lanes, can read each
// other's registers with a shuffle. That needs neither shared memory nor a barrier.
//
// All the lanes of a warp must call these functions together.

#include <cstring>

#include <lockstep/core/cuda/launch.cuh>

namespace lockstep::detail::cuda {

constexpr int kWarpLanes = 32;
constexpr int kBlockWarps = kBlockThreads / kWarpLanes;

__device__ inline int own_lane() { return static_cast<int>(threadIdx.x % kWarpLanes); }
__device__ inline int own_warp() { return static_cast<int>(threadIdx.x / kWarpLanes); }

/// Returns the `value` of lane `source`.
template <class T>
__device__ T shuffle(T value, int source) {
  using Word = std::conditional_t<sizeof(T) % 8 == 0, unsigned long long, unsigned>;
  static_assert(sizeof(T) % sizeof(Word) == 0);
  Word words[sizeof(T) / sizeof(Word)];
  std::memcpy(words, &value, sizeof(T));
  for (Word& word : words) word = __shfl_sync(~0U, word, source);
  std::memcpy(&value, words, sizeof(T));
  return value;
}

/// Reduces `value` with `op` over the lanes whose numbers differ only in the bits from `first_bit`
/// up to but not including `end_bit`, which are powers of two. They all get the same result.
template <class T, class Function>
__device__ T combine_lanes(T value, Function op, int first_bit = 1, int end_bit = kWarpLanes) {
  for (int bit = first_bit; bit < end_bit; bit *= 2) {
    const T other = shuffle(value, own_lane() ^ bit);
    // Both lanes put the operands in the same order, since `op` may not commute for a NaN.
    const bool is_second = (own_lane() & bit) != 0;
    value = op(is_second ? other : value, is_second ? value : other);
  }
  return value;
}

/// Takes the block's threads to be in rows of `columns`, a power of two up to `max_columns`, and
/// sums each column's values, one by one. The whole block must call it, but only the first row gets
/// the sums.
template <int max_columns, class T, int count>
__device__ void sum_columns(T (&values)[count], int columns) {
  __shared__ T of_warp[kBlockWarps][count][max_columns];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    for (int bit = columns; bit < kWarpLanes; bit *= 2)
      values[i] += shuffle(values[i], own_lane() ^ bit);
    if (own_lane() < columns) of_warp[own_warp()][i][own_lane()] = values[i];
  }
  __syncthreads();
  if (static_cast<int>(threadIdx.x) < columns) {
#pragma unroll 1
    for (int warp = 1; warp < kBlockWarps; ++warp) {
#pragma unroll
      for (int i = 0; i < count; ++i) values[i] += of_warp[warp][i][threadIdx.x];
    }
  }
  __syncthreads();  // These must have been read before the next call overwrites them.
}

}  // namespace lockstep::detail::cuda
