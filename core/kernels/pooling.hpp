#pragma once

// Max and average pooling, written once for all devices. pixels.hpp explains the formulas' form.

#include <cmath>
#include <vector>

#include <lockstep/core/kernels/pixels.hpp>

namespace lockstep::detail {

/// The positions that one window covers along one dimension.
struct PoolWindow {
  std::int64_t start;       ///< Its first position, which is negative if that is in the padding.
  std::int64_t begin, end;  ///< The part of it that lies in the image.
  std::int64_t divisor;     ///< The number of positions that an average counts.
};

/// The windows that include one position. The first is kept, since finding one may take divisions.
struct CoveringWindows : PixelRange {
  PoolWindow first;
};

/// The windows along the height or the width of an image.
struct PoolAxis {
  std::int64_t size = 0;   ///< The number of positions in the input.
  std::int64_t count = 0;  ///< The number of windows, and so of positions in the output.
  /// The distance from a window's first position to just past its last. For adaptive windows, which
  /// differ in length, it is an upper bound.
  std::int64_t extent = 1;
  std::int64_t stride = 1, padding = 0, dilation = 1;
  bool counts_padding = false;  ///< Whether an average counts the padding, as zeros.
  /// Whether window i covers the i-th of `count` equal parts of the input, rounded outwards.
  bool is_adaptive = false;

  LOCKSTEP_HOST_DEVICE std::int64_t start(std::int64_t index) const {
    return is_adaptive ? index * size / count : index * stride - padding;
  }

  LOCKSTEP_HOST_DEVICE PoolWindow window(std::int64_t index) const {
    const std::int64_t first = start(index);
    const std::int64_t stop =
        is_adaptive ? ((index + 1) * size + count - 1) / count : first + extent;
    std::int64_t begin = first;
    if (first < 0) begin += (dilation - 1 - first) / dilation * dilation;
    const std::int64_t end = stop < size ? stop : size;
    // With `ceil_mode`, the last window may reach past the padding. That part is never counted.
    const std::int64_t padded_end = stop < size + padding ? stop : size + padding;
    return {first, begin, end, counts_padding ? padded_end - first : end - begin};
  }

  /// Returns the windows whose extent includes that position of the input.
  LOCKSTEP_HOST_DEVICE CoveringWindows windows_over(std::int64_t position) const {
    const std::int64_t padded = position + padding;
    const std::int64_t end =
        is_adaptive ? ((position + 1) * count + size - 1) / size : padded / stride + 1;
    const std::int64_t begin = is_adaptive       ? position * count / size
                               : padded < extent ? 0
                                                 : (padded - extent) / stride + 1;
    return {{begin, end < count ? end : count}, window(begin)};
  }

  /// Returns `window(index)`, for one of those windows.
  LOCKSTEP_HOST_DEVICE PoolWindow window(std::int64_t index, const CoveringWindows& among) const {
    return index == among.begin ? among.first : window(index);
  }
};

/// The inputs and outputs of `Backend::pool`. The arrays are contiguous and [N, H, W, C].
struct PoolJob {
  /// A backward pass reads the result's gradient in `in`, and writes the input's to `out`.
  /// `MaxSelect` takes the element at `argmax` from each window, and is the backward of
  /// `MaxBackward`.
  enum class Pass : std::uint8_t { Max, MaxBackward, MaxSelect, Average, AverageBackward };

  Pass pass = Pass::Max;
  PoolAxis rows = {}, columns = {};
  Array in = {}, out = {};
  /// For each result of max pooling, the position of the maximum within its window, row by row. It
  /// is uint8 or int64. `Max` writes it if it is defined, and the two passes after it read it.
  Array argmax = {};

  // Graph capture reads the job's arguments through these three.
  std::vector<Array*> arrays() { return {&in, &argmax, &out}; }
  std::size_t outputs() const { return pass == Pass::Max ? 2 : 1; }
  std::vector<std::int64_t> settings() const {
    std::vector<std::int64_t> all{static_cast<std::int64_t>(pass)};
    for (const PoolAxis& axis : {rows, columns}) {
      all.insert(all.end(), {axis.size, axis.count, axis.extent, axis.stride, axis.padding,
                             axis.dilation, axis.counts_padding ? 1 : 0, axis.is_adaptive ? 1 : 0});
    }
    return all;
  }
};

/// A `PoolJob` with raw pointers in place of arrays, so that it can be a kernel's argument.
template <class T>
struct PoolArguments {
  explicit PoolArguments(const PoolJob& job)
      : rows(job.rows),
        columns(job.columns),
        in(job.in),
        out(job.out),
        argmax8(job.argmax.dtype() == DType::UInt8 ? job.argmax.data<std::uint8_t>() : nullptr),
        argmax64(job.argmax.dtype() == DType::Int64 ? job.argmax.data<std::int64_t>() : nullptr) {}

  /// Numbers the positions of a window row by row. The op has checked that the numbers fit.
  LOCKSTEP_HOST_DEVICE std::int32_t position(std::int64_t down, std::int64_t across) const {
    return static_cast<std::int32_t>(down * columns.extent + across);
  }

  PoolAxis rows, columns;
  Pixels<const T> in;
  Pixels<T> out;
  std::uint8_t* argmax8;
  std::int64_t* argmax64;
};

/// Finds the maximum of each window. As in PyTorch, the first of equal elements wins, and a NaN
/// beats everything before it.
template <class T>
struct MaxPool {
  LOCKSTEP_HOST_DEVICE PoolWindow row(std::int64_t y) const { return job.rows.window(y); }
  LOCKSTEP_HOST_DEVICE PoolWindow column(std::int64_t x) const { return job.columns.window(x); }

  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void apply(const PixelIndex& at, const PoolWindow& down,
                                  const PoolWindow& across) const {
    Wide<T> largest[Lanes::kCount];
    std::int32_t argmax[Lanes::kCount];
    const std::int32_t first = job.position(down.begin - down.start, across.begin - across.start);
    Lanes::each([&](int c) {
      largest[c] = -INFINITY;
      argmax[c] = first;
    });
    for (std::int64_t y = down.begin; y < down.end; y += job.rows.dilation) {
      for (std::int64_t x = across.begin; x < across.end; x += job.columns.dilation) {
        const auto pixel = Lanes::load(job.in.address(at, y, x));
        const std::int32_t here = job.position(y - down.start, x - across.start);
        Lanes::each([&](int c) {
          const Wide<T> value = widen(pixel[c]);
          const bool wins = value > largest[c] || std::isnan(value);
          largest[c] = wins ? value : largest[c];
          argmax[c] = wins ? here : argmax[c];
        });
      }
    }
    job.out.template store<Lanes>(at, largest);
    const std::int64_t offset = job.out.offset(at, at.y, at.x);
    if (std::uint8_t* saved = job.argmax8)
      Lanes::store(saved + offset, [&](int c) { return static_cast<std::uint8_t>(argmax[c]); });
    if (std::int64_t* saved = job.argmax64)
      Lanes::each([&](int c) { saved[offset + c] = argmax[c]; });
  }

  PoolArguments<T> job;
};

/// Gives each element the gradients of the windows whose maximum it was.
template <class T>
struct MaxPoolBackward {
  LOCKSTEP_HOST_DEVICE CoveringWindows row(std::int64_t y) const {
    return job.rows.windows_over(y);
  }
  LOCKSTEP_HOST_DEVICE CoveringWindows column(std::int64_t x) const {
    return job.columns.windows_over(x);
  }

  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void apply(const PixelIndex& at, const CoveringWindows& down,
                                  const CoveringWindows& across) const {
    Wide<T> total[Lanes::kCount] = {};
    for (std::int64_t y = down.begin; y < down.end; ++y) {
      for (std::int64_t x = across.begin; x < across.end; ++x) {
        const std::int64_t offset = job.in.offset(at, y, x);
        const T* gradient = job.in.data + offset;
        const std::int32_t here = job.position(at.y - job.rows.window(y, down).start,
                                               at.x - job.columns.window(x, across).start);
        if (job.argmax8 != nullptr) {
          add_where_largest<Lanes>(total, gradient, job.argmax8 + offset, here);
        } else {
          add_where_largest<Lanes>(total, gradient, job.argmax64 + offset, here);
        }
      }
    }
    job.out.template store<Lanes>(at, total);
  }

  template <class Lanes, class Index>
  LOCKSTEP_HOST_DEVICE static void add_where_largest(Wide<T>* total, const T* gradients,
                                                     const Index* positions, std::int32_t here) {
    const auto gradient = Lanes::load(gradients);
    const auto argmax = Lanes::load(positions);
    Lanes::each([&](int c) {
      const Wide<T> term = widen(gradient[c]);
      total[c] += argmax[c] == here ? term : Wide<T>{0};
    });
  }

  PoolArguments<T> job;
};

/// Takes from each window the element whose position is in `argmax`.
template <class T>
struct MaxPoolSelect {
  LOCKSTEP_HOST_DEVICE PoolWindow row(std::int64_t y) const { return job.rows.window(y); }
  LOCKSTEP_HOST_DEVICE PoolWindow column(std::int64_t x) const { return job.columns.window(x); }

  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void apply(const PixelIndex& at, const PoolWindow& down,
                                  const PoolWindow& across) const {
    const std::int64_t offset = job.out.offset(at, at.y, at.x);
    Lanes::store(job.out.data + offset, [&](int c) {
      const auto position = static_cast<std::int32_t>(
          job.argmax8 != nullptr ? job.argmax8[offset + c] : job.argmax64[offset + c]);
      const auto width = static_cast<std::int32_t>(job.columns.extent);
      const std::int64_t y = down.start + position / width;
      const std::int64_t x = across.start + position % width;
      // A dilated window may have no position inside the image.
      return y < down.end && x < across.end ? job.in.address(at, y, x)[c] : T(0);
    });
  }

  PoolArguments<T> job;
};

/// Averages each window. Its rows are summed one by one, which keeps a large window accurate.
template <class T>
struct AveragePool {
  LOCKSTEP_HOST_DEVICE PoolWindow row(std::int64_t y) const { return job.rows.window(y); }
  LOCKSTEP_HOST_DEVICE PoolWindow column(std::int64_t x) const { return job.columns.window(x); }

  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void apply(const PixelIndex& at, const PoolWindow& down,
                                  const PoolWindow& across) const {
    Wide<T> total[Lanes::kCount] = {};
    for (std::int64_t y = down.begin; y < down.end; ++y) {
      Wide<T> row_total[Lanes::kCount] = {};
      for (std::int64_t x = across.begin; x < across.end; ++x) {
        const auto pixel = Lanes::load(job.in.address(at, y, x));
        Lanes::each([&](int c) { row_total[c] += widen(pixel[c]); });
      }
      Lanes::each([&](int c) { total[c] += row_total[c]; });
    }
    const auto divisor = static_cast<Wide<T>>(down.divisor * across.divisor);
    Lanes::each([&](int c) { total[c] /= divisor; });
    job.out.template store<Lanes>(at, total);
  }

  PoolArguments<T> job;
};

/// Gives each element its share of the gradient of every window that covers it.
template <class T>
struct AveragePoolBackward {
  LOCKSTEP_HOST_DEVICE CoveringWindows row(std::int64_t y) const {
    return job.rows.windows_over(y);
  }
  LOCKSTEP_HOST_DEVICE CoveringWindows column(std::int64_t x) const {
    return job.columns.windows_over(x);
  }

  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void apply(const PixelIndex& at, const CoveringWindows& down,
                                  const CoveringWindows& across) const {
    Wide<T> total[Lanes::kCount] = {};
    for (std::int64_t y = down.begin; y < down.end; ++y) {
      const std::int64_t height = job.rows.window(y, down).divisor;
      for (std::int64_t x = across.begin; x < across.end; ++x) {
        const auto gradient = Lanes::load(job.in.address(at, y, x));
        const auto divisor = static_cast<Wide<T>>(height * job.columns.window(x, across).divisor);
        Lanes::each([&](int c) { total[c] += widen(gradient[c]) / divisor; });
      }
    }
    job.out.template store<Lanes>(at, total);
  }

  PoolArguments<T> job;
};

/// Calls `run` with the formula that the job asks for.
template <class Run>
void with_pool_formula(const PoolJob& job, const Run& run) {
  with_pixel_type(job.in.dtype(), [&]<class T>(T /*zero*/) {
    const PoolArguments<T> arguments(job);
    switch (job.pass) {
      case PoolJob::Pass::Max: return run(MaxPool<T>{arguments});
      case PoolJob::Pass::MaxBackward: return run(MaxPoolBackward<T>{arguments});
      case PoolJob::Pass::MaxSelect: return run(MaxPoolSelect<T>{arguments});
      case PoolJob::Pass::Average: return run(AveragePool<T>{arguments});
      case PoolJob::Pass::AverageBackward: return run(AveragePoolBackward<T>{arguments});
    }
  });
}

}  // namespace lockstep::detail
