// As in gemm_tiled.cpp, the result is computed in tiles whose sums stay in vector registers. Here
// nothing is packed, and no load needs a mask.

#include <algorithm>

#include <lockstep/core/cpu/gemm_vectors.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/small_gemm.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Computes the tile of `kRows` rows and `kVectors` vectors whose top left element is (top, left).
/// The loops must be unrolled, or the sums would be kept in memory instead of in registers.
template <class Floats, int kRows, int kVectors>
void small_gemm_tile(const SmallGemm& gemm, std::int64_t top, std::int64_t left) {
  using Vector = typename Floats::Vector;
  using Unaligned = typename Floats::Unaligned;
  const std::int64_t row_step = gemm.transpose_a ? 1 : gemm.a.pitch;
  const std::int64_t column_step = gemm.transpose_a ? gemm.a.pitch : 1;
  const std::int64_t rows = gemm.m - top;
  Vector sums[kRows][kVectors];
  const float* a[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    // A tile that reaches past the last row repeats that row, and does not store the repeats.
    const std::int64_t row = top + std::min<std::int64_t>(i, rows - 1);
    a[i] = gemm.a.data + row * row_step;
    const auto* out = reinterpret_cast<const Unaligned*>(gemm.out.row(row) + left);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = Vector{};
      if (gemm.accumulate) sums[i][j] = out[j];
    }
  }
  for (std::int64_t p = 0; p < gemm.k; ++p) {
    const auto* b = reinterpret_cast<const Unaligned*>(gemm.b.row(p) + left);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        const Vector row = b[j];
        Floats::add_product(sums[i][j], a[i][p * column_step], row);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    if (i >= rows) continue;
    auto* out = reinterpret_cast<Unaligned*>(gemm.out.row(top + i) + left);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) out[j] = sums[i][j];
  }
}

/// Computes as many columns from `left` on as whole tiles cover, and returns the next column.
template <class Floats, int kRows, int kVectors>
std::int64_t small_gemm_columns(const SmallGemm gemm, std::int64_t left) {
  constexpr std::int64_t kWidth = kVectors * sizeof(typename Floats::Vector) / sizeof(float);
  for (; left + kWidth <= PaddedMatrix::padded(gemm.n); left += kWidth) {
    for (std::int64_t top = 0; top < gemm.m; top += kRows)
      small_gemm_tile<Floats, kRows, kVectors>(gemm, top, left);
  }
  return left;
}

#ifdef __x86_64__
[[LOCKSTEP_AVX2, gnu::flatten]] void small_gemm_avx2(const SmallGemm& gemm) {
  small_gemm_columns<Avx2Floats, 6, 2>(gemm, 0);
}

[[LOCKSTEP_AVX512, gnu::flatten]] void small_gemm_avx512(const SmallGemm& gemm) {
  std::int64_t left = small_gemm_columns<Avx512Floats, 4, 4>(gemm, 0);
  left = small_gemm_columns<Avx512Floats, 8, 2>(gemm, left);
  small_gemm_columns<Avx512Floats, 8, 1>(gemm, left);
}
#endif

void small_gemm_with_active_isa(const SmallGemm& gemm) {
#ifdef __x86_64__
  if (active_isa() == Isa::Avx512) return small_gemm_avx512(gemm);
  if (active_isa() == Isa::Avx2) return small_gemm_avx2(gemm);
#endif
  small_gemm_columns<PortableFloats, 4, 2>(gemm, 0);
}

}  // namespace

void small_gemm(const SmallGemm& gemm) {
  // A column of tiles reads the same part of b over and over. At this depth, it fits the L1 cache.
  constexpr std::int64_t kDepth = 64;
  for (std::int64_t p = 0; p < gemm.k; p += kDepth) {
    SmallGemm part = gemm;
    part.k = std::min(kDepth, gemm.k - p);
    part.a.data = gemm.transpose_a ? gemm.a.row(p) : gemm.a.data + p;
    part.b.data = gemm.b.row(p);
    part.accumulate = gemm.accumulate || p > 0;
    small_gemm_with_active_isa(part);
  }
}

}  // namespace lockstep::detail::cpu
