#pragma once

// Small matrix products on tensor cores, from bfloat16 inputs to float32 sums. A warp holds each
// matrix in the registers of its lanes, so all the lanes must call these functions together.
//
// The instruction, mma.m16n8k16, fixes which lane holds which element. Four neighbouring lanes form
// a group. Group g has the rows g and g + 8, and its member m has the columns 2m and 2m + 1 of
// every 8. The right-hand operand is held in the same way, but transposed.

#include <cuda_bf16.h>

#include <lockstep/core/cuda/pack.cuh>
#include <lockstep/core/cuda/warp.cuh>

namespace lockstep::detail::cuda {

constexpr int kGroupLanes = 4;
__device__ inline int own_group() { return own_lane() / kGroupLanes; }
__device__ inline int own_member() { return own_lane() % kGroupLanes; }

/// Two bfloat16 elements in one register. The first is in the low bits.
using Pair = std::uint32_t;

__device__ inline Pair round_to_pair(float first, float second) {
  const __nv_bfloat162_raw both = __floats2bfloat162_rn(first, second);
  return Pair{both.x} | Pair{both.y} << 16;
}

/// A lane's part of a 16 by 16 matrix: its rows g and g + 8 in the left half, then in the right.
using LeftOperand = Pack<Pair, 4>;
/// A lane's part of a 16 by 8 matrix: its column g in the upper half, then in the lower.
using RightOperand = Pack<Pair, 2>;
/// A lane's part of a 16 by 8 matrix: two elements of row g, then two of row g + 8.
using Sums = Pack<float, 4>;

/// Returns a b + sums, as the instruction defines it. The simulator runs this, and so does a GPU
/// before Ampere, slowly.
__device__ __attribute__((noinline)) inline Sums multiply_by_shuffles(LeftOperand a, RightOperand b,
                                                                      Sums sums) {
  const auto dot = [](Pair x, Pair y) {
    const auto value = [](Pair bits) {
      float result = 0;
      std::memcpy(&result, &bits, sizeof(result));
      return result;
    };
    return value(x << 16) * value(y << 16) + value(x & 0xffff0000) * value(y & 0xffff0000);
  };
  for (int member = 0; member < kGroupLanes; ++member) {
    const LeftOperand rows = shuffle(a, own_group() * kGroupLanes + member);
    for (int j = 0; j < 2; ++j) {
      const RightOperand column = shuffle(b, (2 * own_member() + j) * kGroupLanes + member);
      for (int i = 0; i < 2; ++i) {
        sums.values[2 * i + j] +=
            dot(rows.values[i], column.values[0]) + dot(rows.values[i + 2], column.values[1]);
      }
    }
  }
  return sums;
}

/// Returns the two right-hand operands that form a 16 by 16 matrix in shared memory, or its
/// transpose. The matrix starts at `first`, and its rows are `pitch` pairs apart.
template <bool transposed>
__device__ Pack<RightOperand, 2> load_right_operands(const Pair* first, int pitch) {
  Pack<RightOperand, 2> both;
  auto& [left, right] = both.values;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  // The instruction loads four 8 by 8 quarters, and each lane gives the address of one row.
  const int upper_or_lower = own_lane() / 8 % 2, left_or_right = own_lane() / 16;
  const int row = 8 * (transposed ? left_or_right : upper_or_lower) + own_lane() % 8;
  const int pair = 4 * (transposed ? upper_or_lower : left_or_right);
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(first + row * pitch + pair));
  // A right-hand operand is held by columns, so it is the plain matrix that needs `.trans`.
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(left.values[0]), "=r"(left.values[1]), "=r"(right.values[0]),
                   "=r"(right.values[1])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(left.values[0]), "=r"(left.values[1]), "=r"(right.values[0]),
                   "=r"(right.values[1])
                 : "r"(address));
  }
#else
  const auto pair_at = [&](int row, int column) {
    if (transposed) return first[column * pitch + row / 2];
    const auto element = [&](int r) { return first[r * pitch + column / 2] >> column % 2 * 16; };
    return (element(row) & 0xffff) | element(row + 1) << 16;
  };
  for (int half = 0; half < 2; ++half) {
    left.values[half] = pair_at(8 * half + 2 * own_member(), own_group());
    right.values[half] = pair_at(8 * half + 2 * own_member(), 8 + own_group());
  }
#endif
  return both;
}

/// Adds a b to `sums`.
__device__ inline void multiply_add(Sums& sums, const LeftOperand& a, const RightOperand& b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums.values[0]), "+f"(sums.values[1]), "+f"(sums.values[2]), "+f"(sums.values[3])
      : "r"(a.values[0]), "r"(a.values[1]), "r"(a.values[2]), "r"(a.values[3]), "r"(b.values[0]),
        "r"(b.values[1]));
#else
  sums = multiply_by_shuffles(a, b, sums);
#endif
}

}  // namespace lockstep::detail::cuda
