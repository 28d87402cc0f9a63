#pragma once

// The matrices that fused attention computes with. A strip has 16 rows and 64 columns, and lives in
// one warp's registers as tensor_cores.cuh describes. A tile has 64 of each, and lives in shared
// memory, where all the block's warps can multiply their strips by it.
//
// The loops are unrolled, because an array stays in registers only if its indices are constants.

#include <lockstep/core/cuda/async_copy.cuh>
#include <lockstep/core/cuda/tensor_cores.cuh>

namespace lockstep::detail::cuda {

constexpr int kStripRows = 16, kTileSide = 64;

/// A matrix in global memory, whose rows are whole, aligned packs. It reads as 0 outside its sizes.
template <class T>
struct Matrix {
  T* data;
  std::int64_t pitch;
  int rows, columns;
};

/// One of a lane's elements of a strip.
struct StripPlace {
  static constexpr int kCount = kStripRows * kTileSide / kWarpLanes;

  __device__ int half() const { return number / 2 % 2; }  ///< Which of the lane's two rows has it.
  /// These two count from the lane's first element, so they are constants in an unrolled loop.
  __device__ int rows_down() const { return 8 * half(); }
  __device__ int columns_across() const { return number / 4 * 8 + number % 2; }
  __device__ int row() const { return own_group() + rows_down(); }
  __device__ int column() const { return 2 * own_member() + columns_across(); }

  int number;
};

/// Calls `body(place)` for every `step`-th element that the calling lane has of a strip.
template <int step = 1, class Body>
__device__ void for_each_place(const Body& body) {
#pragma unroll
  for (int number = 0; number < StripPlace::kCount; number += step) body(StripPlace{number});
}

/// A strip of float32.
struct Strip {
  __device__ float& operator[](StripPlace at) { return parts[at.number / 4].values[at.number % 4]; }
  __device__ float operator[](StripPlace at) const {
    return parts[at.number / 4].values[at.number % 4];
  }

  template <class T>
  __device__ void store(const Matrix<T>& to, int first_row) const {
    for_each_place<2>([&](StripPlace at) {
      const int row = first_row + at.row();
      if (row >= to.rows || at.column() >= to.columns) return;
      const Pack<float, 2> both{{(*this)[at], (*this)[{at.number + 1}]}};
      store_pack(to.data + row * to.pitch + at.column(), convert_pack<T>(both));
    });
  }

  Sums parts[kTileSide / 8] = {};
};

/// A tile of bfloat16.
struct alignas(16) Tile {
  /// The padding puts the lanes' reads in different banks of shared memory.
  static constexpr int kPitch = kTileSide / 2 + 4;

  /// The whole block must call it, and then `finish_copies` before it reads the tile.
  __device__ void start_loading(const Matrix<BFloat16>& from, int first_row) {
    constexpr int kRowPacks = kTileSide / 8, kRowsAtOnce = kBlockThreads / kRowPacks;
    const int column = static_cast<int>(threadIdx.x % kRowPacks) * 8;
#pragma unroll
    for (int top = 0; top < kTileSide; top += kRowsAtOnce) {
      const int row = top + static_cast<int>(threadIdx.x / kRowPacks);
      const bool exists = first_row + row < from.rows && column < from.columns;
      start_copy(&pairs[row * kPitch + column / 2],
                 from.data + (exists ? (first_row + row) * from.pitch + column : 0), exists);
    }
  }

  __device__ const Pair* at(int row, int column) const { return &pairs[row * kPitch + column / 2]; }

  Pair pairs[kTileSide * kPitch];
};

/// A strip of bfloat16. A lane has the same elements as in a `Strip`, so the result of one product
/// becomes the operand of the next without leaving its registers.
struct NarrowStrip {
  __device__ explicit NarrowStrip(const Strip& wide) {
    for_each_place<2>(
        [&](StripPlace at) { pair(at) = round_to_pair(wide[at], wide[{at.number + 1}]); });
  }
  __device__ NarrowStrip(const Matrix<BFloat16>& from, int first_row) {
    for_each_place<2>([&](StripPlace at) {
      const int row = first_row + at.row();
      pair(at) = row < from.rows && at.column() < from.columns
                     ? *reinterpret_cast<const Pair*>(from.data + row * from.pitch + at.column())
                     : 0;
    });
  }

  __device__ Pair& pair(StripPlace at) { return parts[at.number / 8].values[at.number / 2 % 4]; }

  LeftOperand parts[kTileSide / 16];
};

/// Adds a b to `sums`, or a bᵀ if `transposed`.
template <bool transposed = false>
__device__ void add_product(Strip& sums, const NarrowStrip& a, const Tile& b) {
#pragma unroll
  for (int k = 0; k < kTileSide / 16; ++k) {
#pragma unroll
    for (int n = 0; n < kTileSide / 16; ++n) {
      const Pair* first = transposed ? b.at(16 * n, 16 * k) : b.at(16 * k, 16 * n);
      const auto both = load_right_operands<transposed>(first, Tile::kPitch);
      multiply_add(sums.parts[2 * n], a.parts[k], both.values[0]);
      multiply_add(sums.parts[2 * n + 1], a.parts[k], both.values[1]);
    }
  }
}

/// Returns a bᵀ.
__device__ inline Strip times_transposed(const NarrowStrip& a, const Tile& b) {
  Strip sums;
  add_product<true>(sums, a, b);
  return sums;
}

/// Reduces a value over the lanes that share a row of a strip.
template <class Function>
__device__ float combine_along_row(float value, Function op) {
  return combine_lanes(value, op, 1, kGroupLanes);
}

}  // namespace lockstep::detail::cuda
