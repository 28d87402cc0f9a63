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
