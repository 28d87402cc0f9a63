#pragma once

// The matrices that fused attention computes with. A strip has 16 rows and 64 columns, and lives in
// one warp's registers as tensor_cores.cuh describes. A tile has 64 of each, and lives in shared
// memory, where all the block's warps can multiply their strips by it.
//
// The loops are unrolled, because an array stays in registers only if its indices are constants.

#include <lockstep/core/cuda/tensor_cores.cuh>

namespace lockstep::detail::cuda {

constexpr int kStripRows = 16, kTileSide = 64;

/// A matrix in global memory, whose rows are whole, aligned packs. It reads as 0 outside its sizes.
template <class T>
struct Matrix {
  T* data;
  std::int64_t pitch, rows, columns;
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
  __device__ void store(const Matrix<T>& to, std::int64_t first_row) const {
    for_each_place<2>([&](StripPlace at) {
      const std::int64_t row = first_row + at.row();
      if (row >= to.rows || at.column() >= to.columns) return;
      const Pack<float, 2> both{{(*this)[at], (*this)[{at.number + 1}]}};
      store_pack(to.data + row * to.pitch + at.column(), convert_pack<T>(both));
    });
  }

  Sums parts[kTileSide / 8] = {};
};

/// A tile of bfloat16.
struct alignas(16) Tile {
  static constexpr int kRowPacks = kTileSide / 8, kRowsAtOnce = kBlockThreads / kRowPacks;

  /// One thread's share of a tile, on its way from global to shared memory.
  struct Share {
    __device__ Share(const Matrix<BFloat16>& from, std::int64_t first_row) {
#pragma unroll
      for (int i = 0; i < kTileSide / kRowsAtOnce; ++i) {
        const std::int64_t own = first_row + row(i);
        if (own < from.rows && column() < from.columns)
          packs[i] =
              load_pack<4>(reinterpret_cast<const Pair*>(from.data + own * from.pitch + column()));
      }
    }
    __device__ static int row(int i) {
      return i * kRowsAtOnce + static_cast<int>(threadIdx.x / kRowPacks);
    }
    __device__ static int column() { return static_cast<int>(threadIdx.x % kRowPacks) * 8; }

    Pack<Pair, 4> packs[kTileSide / kRowsAtOnce] = {};
  };

  /// The whole block must call it, between two barriers.
  __device__ void fill(const Share& share) {
#pragma unroll
    for (int i = 0; i < kTileSide / kRowsAtOnce; ++i)
      store_pack(&pairs[Share::row(i)][Share::column() / 2], share.packs[i]);
  }

  /// These two return the element at that place, paired with its neighbour.
  __device__ Pair along_row(int row, int column) const { return pairs[row][column / 2]; }
  __device__ Pair down_column(int row, int column) const {
    const int shift = column % 2 * 16;
    return (pairs[row][column / 2] >> shift & 0xffff) | pairs[row + 1][column / 2] >> shift << 16;
  }

  /// The padding puts the lanes' reads in different banks of shared memory.
  Pair pairs[kTileSide][kTileSide / 2 + 4];
};

/// A strip of bfloat16. A lane has the same elements as in a `Strip`, so the result of one product
/// becomes the operand of the next without leaving its registers.
struct NarrowStrip {
  __device__ explicit NarrowStrip(const Strip& wide) {
    for_each_place<2>(
        [&](StripPlace at) { pair(at) = round_to_pair(wide[at], wide[{at.number + 1}]); });
  }
  __device__ NarrowStrip(const Matrix<BFloat16>& from, std::int64_t first_row) {
    for_each_place<2>([&](StripPlace at) {
      const std::int64_t row = first_row + at.row();
      pair(at) = row < from.rows && at.column() < from.columns
                     ? *reinterpret_cast<const Pair*>(from.data + row * from.pitch + at.column())
                     : 0;
    });
  }
  __device__ NarrowStrip(const Tile& from, int first_row) {
    for_each_place<2>(
        [&](StripPlace at) { pair(at) = from.along_row(first_row + at.row(), at.column()); });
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
    for (int n = 0; n < kTileSide / 8; ++n) {
      const int row = 16 * k + 2 * own_member();
      const int column = 8 * n + own_group();
      const auto pair = [&](int r) {
        return transposed ? b.along_row(column, r) : b.down_column(r, column);
      };
      multiply_add(sums.parts[n], a.parts[k], {{pair(row), pair(row + 8)}});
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
