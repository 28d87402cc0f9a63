#pragma once

// The inner loops of gemm_tiled.cpp: packing an operand, and computing one tile of the result.
// `Simd` is one of the instruction sets in gemm_vectors.hpp.

#include <array>
#include <cstddef>
#include <cstring>
#include <utility>

#include <lockstep/core/cpu/gemm_vectors.hpp>
#include <lockstep/core/cpu/parallel.hpp>

namespace lockstep::detail::cpu {

constexpr std::int64_t kTileRows = 6;
template <class Simd>
constexpr std::int64_t kTileColumns = Simd::kTileVectors * Simd::kLanes;
constexpr std::int64_t kWordBytes = 4;
/// The elements in one word.
template <class Simd>
constexpr std::int64_t kPerWord = kWordBytes / sizeof(typename Simd::Element);

/// A matrix of `depth` by `width` elements that is to be copied into panels. A panel is a row-major
/// matrix of words, which holds `kPanelWidth` of the columns. The last vector of a row may reach
/// past `width`. The results of those lanes are never stored.
template <class T>
struct Packing {
  const T* from;
  std::int64_t pitch, depth, width;
  float* panels;
};

/// Packs a row-major matrix.
template <class Simd, std::int64_t kPanelWidth>
void pack_rows(const Packing<typename Simd::Element>* job) {
  using Vector = typename Simd::Vector;
  const auto [from, pitch, depth, width, panels] = *job;
  const std::int64_t words = divide_up(depth, kPerWord<Simd>);
  for (std::int64_t p = 0; p < words; ++p) {
    const auto* row = from + p * kPerWord<Simd> * pitch;
    [[maybe_unused]] const auto* next = 2 * p + 1 < depth ? row + pitch : nullptr;
    const auto copy = [&](std::int64_t j, std::int64_t count, float* to) {
      Vector packed;
      if constexpr (kPerWord<Simd> == 1) {
        Simd::load(packed, row + j, count);
      } else {
        Simd::load_pairs(packed, row + j, next != nullptr ? next + j : nullptr, count);
      }
      *reinterpret_cast<typename Simd::Unaligned*>(to) = packed;
    };
    float* to = panels + p * kPanelWidth;
    std::int64_t left = 0;
    for (; left + kPanelWidth <= width; left += kPanelWidth, to += words * kPanelWidth) {
      for (std::int64_t j = 0; j < kPanelWidth; j += Simd::kLanes)
        copy(left + j, Simd::kLanes, to + j);
    }
    for (; left < width; left += Simd::kLanes, to += Simd::kLanes) copy(left, width - left, to);
  }
}

/// Packs a column-major matrix, by transposing one square of words at a time.
template <class Simd, std::int64_t kPanelWidth>
void pack_columns(const Packing<typename Simd::Element>* job) {
  using Vector = typename Simd::Vector;
  constexpr std::int64_t kLanes = Simd::kLanes;
  const auto [from, pitch, depth, width, panels] = *job;
  const std::int64_t words = divide_up(depth, kPerWord<Simd>);
  for (std::int64_t left = 0; left < width; left += kLanes) {
    float* to = panels + left / kPanelWidth * words * kPanelWidth + left % kPanelWidth;
    for (std::int64_t p = 0; p < words; p += kLanes) {
      Vector square[kLanes];
      const auto* column = from + left * pitch + p * kPerWord<Simd>;
#pragma GCC unroll 16
      for (std::int64_t j = 0; j < kLanes; ++j) {
        Simd::load(square[j], column, depth - p * kPerWord<Simd>);
        if (left + j + 1 < width) column += pitch;
      }
      Simd::transpose(square);
#pragma GCC unroll 16
      for (std::int64_t i = 0; i < kLanes; ++i) {
        if (p + i < words)
          *reinterpret_cast<typename Simd::Unaligned*>(to + (p + i) * kPanelWidth) = square[i];
      }
    }
  }
}

/// The arguments of out = earlier + a b + bias for one tile, or for a row of them.
struct TileJob {
  const std::byte* a;
  std::int64_t a_pitch, a_step;  ///< The bytes from one row to the next, and from word to word.
  const float* b;
  std::int64_t b_pitch;
  std::int64_t depth;  ///< The words along k.
  std::int64_t width;
  const float* earlier;  ///< The sums of the earlier blocks along k, or null.
  std::int64_t earlier_pitch;
  const float* bias;  ///< It may be null too.
  void* out;
  std::int64_t out_pitch;
  bool rounds;  ///< `out` is bfloat16, and not float32.
  bool then_relu;
};

/// Computes the tile that starts at column `left`, from the panel `b`. The loops over its rows and
/// vectors must be unrolled, or the sums would be kept in memory instead of in registers.
template <class Simd, int kRows, int kVectors>
void multiply_tile(const TileJob* job, const float* b, std::int64_t left) {
  using Vector = typename Simd::Vector;
  constexpr std::int64_t kLanes = Simd::kLanes;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) sums[i][j] = Vector{};
  }

  const std::byte* a = job->a;
  for (std::int64_t p = job->depth; p > 0; --p, a += job->a_step, b += job->b_pitch) {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      float word = 0;
      std::memcpy(&word, a + i * job->a_pitch, sizeof(word));
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        const Vector row = reinterpret_cast<const typename Simd::Unaligned*>(b)[j];
        Simd::add_product(sums[i][j], word, row);
      }
    }
  }

  const TileJob tile = *job;
  const auto for_each_sum = [&](const auto& body) {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        const std::int64_t column = left + j * kLanes;
        body(sums[i][j], i, column, j + 1 < kVectors ? kLanes : tile.width - column);
      }
    }
  };
  const auto add = [&](const float* terms, std::int64_t pitch) {
    for_each_sum([&](Vector& sum, int i, std::int64_t column, std::int64_t count) {
      Vector term;
      Simd::load(term, terms + i * pitch + column, count);
      sum += term;
    });
  };
  if (tile.earlier != nullptr) add(tile.earlier, tile.earlier_pitch);
  if (tile.bias != nullptr) add(tile.bias, 0);
  if (tile.then_relu) for_each_sum([](Vector& sum, auto... /*where*/) { Simd::relu(sum); });
  const auto store = [&](auto* out) {
    for_each_sum([&](Vector& sum, int i, std::int64_t column, std::int64_t count) {
      Simd::store(out + i * tile.out_pitch + column, sum, count);
    });
  };
  if (tile.rounds) return store(static_cast<typename Simd::Element*>(tile.out));
  store(static_cast<float*>(tile.out));
}

/// The arguments of out = sumsᵀ + bias, where `sums` is a contiguous [columns, rows].
template <class Out>
struct TransposedSums {
  const float* sums;
  std::int64_t rows, columns;
  const float* bias;  ///< It may be null.
  Out* out;
  std::int64_t out_pitch;
  bool then_relu;
};

template <class Simd, class Out>
void store_transposed(const TransposedSums<Out>* job) {
  using Vector = typename Simd::Vector;
  constexpr std::int64_t kLanes = Simd::kLanes;
  const auto [sums, rows, columns, bias, out, out_pitch, then_relu] = *job;
  for (std::int64_t left = 0; left < columns; left += kLanes) {
    Vector shift{};
    if (bias != nullptr) Simd::load(shift, bias + left, columns - left);
    for (std::int64_t top = 0; top < rows; top += kLanes) {
      Vector square[kLanes];
#pragma GCC unroll 16
      for (std::int64_t j = 0; j < kLanes; ++j)
        Simd::load(square[j], sums + std::min(left + j, columns - 1) * rows + top, rows - top);
      Simd::transpose(square);
      for (std::int64_t i = 0; i < std::min(kLanes, rows - top); ++i) {
        if (bias != nullptr) square[i] += shift;
        if (then_relu) Simd::relu(square[i]);
        Simd::store(out + (top + i) * out_pitch + left, square[i], columns - left);
      }
    }
  }
}

/// `multiply_tile` for each size. The index is (rows - 1) * kTileVectors + (vectors - 1).
template <class Simd>
constexpr auto kTileOfSize = []<int... kIndex>(std::integer_sequence<int, kIndex...> /*all*/) {
  constexpr int kWide = Simd::kTileVectors;
  return std::array{&Simd::template run<multiply_tile<Simd, kIndex / kWide + 1, kIndex % kWide + 1>,
                                        const TileJob*, const float*, std::int64_t>...};
}(std::make_integer_sequence<int, kTileRows * Simd::kTileVectors>{});

}  // namespace lockstep::detail::cpu
