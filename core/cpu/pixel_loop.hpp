#pragma once

// Runs a formula of the form that kernels/pixels.hpp describes. The threads share the rows of the
// images, and SIMD lanes share the channels of a pixel.

#include <vector>

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/kernels/pixels.hpp>

namespace lockstep::detail::cpu {

template <int Count>
struct ChannelLanes {
  static constexpr int kCount = Count;

  template <class Body>
  static void each(const Body& body) {
    if constexpr (Count == 1) {
      body(0);
    } else {
#pragma omp simd
      for (int c = 0; c < Count; ++c) body(c);
    }
  }

  template <class T>
  static const T* load(const T* first) {
    return first;
  }
  template <class T, class Value>
  static void store(T* first, const Value& value) {
    each([&](int c) { first[c] = value(c); });
  }
};

/// Computes the output's `rows`, which are numbered through all the images. There must be at least
/// `Count` channels. A pixel's last group of channels may overlap the one before it, so that none
/// are left for a scalar loop.
template <int Count, class PixelFormula, class Column>
void compute_pixel_rows(const PixelFormula formula, const Column* columns, PixelRange rows) {
  const auto& out = formula.job.out;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    PixelIndex at{row / out.height, row % out.height, 0, 0};
    const auto down = formula.row(at.y);
    for (; at.x < out.width; ++at.x) {
      const Column& across = columns[at.x];
      for (std::int64_t channel = 0; channel < out.channels; channel += Count) {
        at.channel = std::min(channel, out.channels - Count);
        formula.template apply<ChannelLanes<Count>>(at, down, across);
      }
    }
  }
}

template <class PixelFormula>
void for_each_pixel(const PixelFormula& formula) {
  const auto& out = formula.job.out;
  std::vector<decltype(formula.column(0))> all_columns(out.width);
  for (std::int64_t x = 0; x < out.width; ++x) all_columns[x] = formula.column(x);
  const auto* columns = all_columns.data();

  const std::int64_t rows = out.images * out.height;
  const std::int64_t work = std::max(formula.job.in.numel(), out.numel());
  parallel_for(rows, work / rows, [&](std::int64_t begin, std::int64_t end) {
    if (out.channels < 4) return compute_pixel_rows<1>(formula, columns, {begin, end});
    if (out.channels < 16) return compute_pixel_rows<4>(formula, columns, {begin, end});
    if constexpr (std::is_same_v<decltype(out.data), float*>) {
      if (out.channels % 64 == 0)
        return vectorized([=] { compute_pixel_rows<64>(formula, columns, {begin, end}); });
    }
    vectorized([=] { compute_pixel_rows<16>(formula, columns, {begin, end}); });
  });
}

}  // namespace lockstep::detail::cpu
