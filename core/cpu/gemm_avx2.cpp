// float32 matrix products with AVX2.
//
// The result is computed in tiles of 6 x 16. A tile's sums stay in 12 of the 16 vector registers.
// Each step along k loads 16 numbers of b and 6 of a, and does 96 multiply-adds with them, so the
// arithmetic does not wait for memory.
//
// To make those loads fast, b is processed in blocks that fit the L2 cache. Each block is first
// packed: copied into panels of 16 columns, in the order in which the tiles read it. a is not
// copied.
//
// The order of each element's additions depends only on k, and not on its tile or thread.

#include <lockstep/core/cpu/gemm.hpp>

#ifdef __x86_64__

#include <memory>

#include <immintrin.h>

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>

#define LOCKSTEP_AVX2 [[gnu::target("avx2,fma")]]

namespace lockstep::detail::cpu {
namespace {

constexpr std::int64_t kLanes = 8;  // The floats in one vector register.
constexpr std::int64_t kTileRows = 6;
constexpr std::int64_t kTileColumns = 2 * kLanes;
constexpr std::int64_t kBlockDepth = 512;           // A block of b has at most this many rows,
constexpr std::int64_t kBlockElements = 32 * 1024;  // and at most this many elements.

/// A view of a matrix with any strides.
struct Matrix {
  const float* data;
  std::int64_t row_step, column_step;

  static Matrix of(const BlasMatrix<float>& matrix) {
    return matrix.column_major ? Matrix{matrix.data, 1, matrix.pitch}
                               : Matrix{matrix.data, matrix.pitch, 1};
  }
  const float* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_step + column * column_step;
  }
  /// The submatrix whose top left element is (row, column).
  Matrix from(std::int64_t row, std::int64_t column) const {
    return {at(row, column), row_step, column_step};
  }
};

std::int64_t divide_up(std::int64_t count, std::int64_t step) { return (count + step - 1) / step; }

/// Returns a mask that selects the first `count` lanes. `count` may be below 0 or above 8.
LOCKSTEP_AVX2 __m256i first_lanes(std::int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/// Packs up to 16 columns of a row-major `b` into a panel. Columns beyond `width` become zeros.
LOCKSTEP_AVX2 void pack_rows(const float* b, std::int64_t pitch, std::int64_t depth,
                             std::int64_t width, float* panel) {
  const __m256i left = first_lanes(width);
  const __m256i right = first_lanes(width - kLanes);
  for (std::int64_t p = 0; p < depth; ++p, panel += kTileColumns) {
    const float* row = b + p * pitch;
    _mm256_store_ps(panel, _mm256_maskload_ps(row, left));
    _mm256_store_ps(panel + kLanes, _mm256_maskload_ps(row + kLanes, right));
  }
}

/// Packs up to 16 columns of a column-major `b` into a panel, transposing 4 rows by 8 columns at a
/// time. Columns beyond `width` repeat the last one, and their results are never stored.
LOCKSTEP_AVX2 void pack_columns(const float* b, std::int64_t pitch, std::int64_t depth,
                                std::int64_t width, float* panel) {
  for (std::int64_t half = 0; half < kTileColumns; half += kLanes) {
    std::array<const float*, kLanes> column;
    for (std::int64_t j = 0; j < kLanes; ++j) column[j] = b + std::min(half + j, width - 1) * pitch;
    float* out = panel + half;
    std::int64_t p = 0;
    for (; p + 4 <= depth; p += 4, out += 4 * kTileColumns) {
      const __m256 c0 = _mm256_loadu2_m128(column[4] + p, column[0] + p);
      const __m256 c1 = _mm256_loadu2_m128(column[5] + p, column[1] + p);
      const __m256 c2 = _mm256_loadu2_m128(column[6] + p, column[2] + p);
      const __m256 c3 = _mm256_loadu2_m128(column[7] + p, column[3] + p);
      const __m256 top01 = _mm256_unpacklo_ps(c0, c1);
      const __m256 top23 = _mm256_unpacklo_ps(c2, c3);
      const __m256 bottom01 = _mm256_unpackhi_ps(c0, c1);
      const __m256 bottom23 = _mm256_unpackhi_ps(c2, c3);
      constexpr int kLowPairs = 0x44;
      constexpr int kHighPairs = 0xee;
      _mm256_store_ps(out, _mm256_shuffle_ps(top01, top23, kLowPairs));
      _mm256_store_ps(out + kTileColumns, _mm256_shuffle_ps(top01, top23, kHighPairs));
      _mm256_store_ps(out + 2 * kTileColumns, _mm256_shuffle_ps(bottom01, bottom23, kLowPairs));
      _mm256_store_ps(out + 3 * kTileColumns, _mm256_shuffle_ps(bottom01, bottom23, kHighPairs));
    }
    for (; p < depth; ++p, out += kTileColumns) {
      for (std::int64_t j = 0; j < kLanes; ++j) out[j] = column[j][p];
    }
  }
}

/// The arguments of out = start + a b, for one packed block of b.
struct Block {
  Matrix a;
  const float* panels;
  std::int64_t depth, width;
  /// The bias, zeros, or the sums of earlier blocks. A tile reads up to 16 adjacent floats from
  /// each row, whatever `column_step` is.
  Matrix start;
  float* out;
  std::int64_t out_pitch;
};

/// Computes the tile whose top left element is (top, j).
///
/// The loops over its rows must be unrolled, or the sums would be kept in memory instead of in
/// registers. The function must not be inlined, or too few registers would be left for its
/// addresses.
template <int kRows>
[[gnu::noinline]] LOCKSTEP_AVX2 void multiply_tile(const Block& block, std::int64_t top,
                                                   std::int64_t j) {
  const std::int64_t out_pitch = block.out_pitch;
  float* out = block.out + top * out_pitch + j;
  __m256 left[kRows];
  __m256 right[kRows];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    left[i] = right[i] = _mm256_setzero_ps();
    __builtin_prefetch(out + i * out_pitch);
  }

  const float* b = block.panels + j * block.depth;
  const float* const end = b + block.depth * kTileColumns;
#pragma GCC unroll 2
  for (Matrix a = block.a.from(top, 0); b != end; a = a.from(0, 1), b += kTileColumns) {
    const __m256 b_left = _mm256_load_ps(b);
    const __m256 b_right = _mm256_load_ps(b + kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const __m256 factor = _mm256_set1_ps(*a.at(i, 0));
      left[i] = _mm256_fmadd_ps(factor, b_left, left[i]);
      right[i] = _mm256_fmadd_ps(factor, b_right, right[i]);
    }
  }

  const Matrix start = block.start.from(top, j);
  const std::int64_t width = block.width - j;
  if (width >= kTileColumns) {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i, out += out_pitch) {
      _mm256_storeu_ps(out, _mm256_loadu_ps(start.at(i, 0)) + left[i]);
      _mm256_storeu_ps(out + kLanes, _mm256_loadu_ps(start.at(i, 0) + kLanes) + right[i]);
    }
    return;
  }
  const __m256i in_left = first_lanes(width);
  const __m256i in_right = first_lanes(width - kLanes);
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i, out += out_pitch) {
    _mm256_maskstore_ps(out, in_left, _mm256_maskload_ps(start.at(i, 0), in_left) + left[i]);
    _mm256_maskstore_ps(out + kLanes, in_right,
                        _mm256_maskload_ps(start.at(i, 0) + kLanes, in_right) + right[i]);
  }
}

constexpr std::array kTileOfRows{multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                 multiply_tile<4>, multiply_tile<5>, multiply_tile<6>};
constexpr std::array<float, kTileColumns> kZeros{};

/// Returns the height of the next tile. The last two tiles split their rows evenly, because a tile
/// of one or two rows is slow: each multiply-add has to wait for the previous one.
std::int64_t rows_for_tile(std::int64_t remaining) {
  return remaining <= kTileRows ? remaining : std::min(kTileRows, divide_up(remaining, 2));
}

/// Returns this thread's buffer for a packed block. It is on the heap because it would overflow a
/// small stack. A thread_local array would too, since it is taken from the thread's stack space.
float* panels_of_this_thread() {
  struct Panels {
    alignas(64) std::array<float, kBlockElements> numbers;
  };
  thread_local const std::unique_ptr<Panels> panels = std::make_unique_for_overwrite<Panels>();
  return panels->numbers.data();
}

/// Computes rows [top, bottom) and columns [left, right) of the result.
void multiply_part(const Gemm<float>& gemm, std::int64_t top, std::int64_t bottom,
                   std::int64_t left, std::int64_t right) {
  float* const panels = panels_of_this_thread();
  const Matrix a = Matrix::of(gemm.a);
  const Matrix b = Matrix::of(gemm.b);
  const Matrix bias = gemm.bias != nullptr ? Matrix{gemm.bias, 0, 1} : Matrix{kZeros.data(), 0, 0};
  const auto pack = gemm.b.column_major ? pack_columns : pack_rows;
  const std::int64_t block_depth =
      gemm.k <= kBlockDepth ? gemm.k : divide_up(gemm.k, divide_up(gemm.k, kBlockDepth));
  const std::int64_t block_width = kBlockElements / block_depth / kTileColumns * kTileColumns;
  for (std::int64_t j = left; j < right; j += block_width) {
    const std::int64_t width = std::min(block_width, right - j);
    for (std::int64_t p = 0; p < gemm.k; p += block_depth) {
      const std::int64_t depth = std::min(block_depth, gemm.k - p);
      for (std::int64_t at = 0; at < width; at += kTileColumns)
        pack(b.at(p, j + at), gemm.b.pitch, depth, width - at, &panels[at * depth]);
      float* out = gemm.out + j;
      const Matrix start = p == 0 ? bias.from(0, j) : Matrix{out, gemm.n, 1};
      const Block block{a.from(0, p), panels, depth, width, start, out, gemm.n};
      for (std::int64_t i = top, rows = 0; i < bottom; i += rows) {
        rows = rows_for_tile(bottom - i);
        const auto tile = kTileOfRows[rows - 1];
        for (std::int64_t at = 0; at < width; at += kTileColumns) tile(block, i, at);
      }
    }
  }
}

}  // namespace

bool try_avx2_gemm(const Gemm<float>& gemm) {
  if (active_isa() < Isa::Avx2) return false;
  // Split the longer side of the result among the threads. `parallel_for` measures work in elements
  // of an elementwise op, and one of those takes about as long as this many multiply-adds.
  constexpr std::int64_t kPerElement = 16;
  if (gemm.m > gemm.n) {
    parallel_for(divide_up(gemm.m, kTileRows), kTileRows * gemm.n * gemm.k / kPerElement,
                 [&](std::int64_t begin, std::int64_t end) {
                   multiply_part(gemm, begin * kTileRows, std::min(end * kTileRows, gemm.m), 0,
                                 gemm.n);
                 });
  } else {
    parallel_for(divide_up(gemm.n, kTileColumns), kTileColumns * gemm.m * gemm.k / kPerElement,
                 [&](std::int64_t begin, std::int64_t end) {
                   multiply_part(gemm, 0, gemm.m, begin * kTileColumns,
                                 std::min(end * kTileColumns, gemm.n));
                 });
  }
  return true;
}

}  // namespace lockstep::detail::cpu

#else

bool lockstep::detail::cpu::try_avx2_gemm(const Gemm<float>& /*gemm*/) { return false; }

#endif
