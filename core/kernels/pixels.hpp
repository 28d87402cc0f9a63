#pragma once

// What the formulas of pooling and resampling share. Such a formula computes each pixel of
// `job.out` from a rectangle of pixels in `job.in`, and treats all channels alike. Its functions
// `row(y)` and `column(x)` say which rows and columns that rectangle has. Then
// `apply<Lanes>(at, down, across)` takes those two answers, and computes `Lanes::kCount` channels
// of the output, from `at` on.
//
// `Lanes::each(body)` calls `body(c)` for each of those channels. The CPU does so in SIMD lanes,
// and a GPU thread in an unrolled loop. `Lanes::load(first)` returns those channels as something
// that can be indexed, and `Lanes::store(first, value)` sets each to `value(c)`. A GPU does either
// with one instruction.
//
// A backward formula works the same way: each element of the gradient collects its own terms. No
// two threads add to one element, so there are no atomics and every run gives the same bits.

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// The position of one element in a batch of images.
struct PixelIndex {
  std::int64_t image, y, x, channel;
};

/// The positions from `begin` up to, but not including, `end`.
struct PixelRange {
  std::int64_t begin, end;
};

/// A contiguous array of shape [N, H, W, C] as a raw pointer, so that it can be a kernel's
/// argument.
template <class T>
struct Pixels {
  explicit Pixels(const Array& array)
      : data(array.data<T>()),
        images(array.size(0)),
        height(array.size(1)),
        width(array.size(2)),
        channels(array.size(3)) {}

  LOCKSTEP_HOST_DEVICE std::int64_t numel() const { return images * height * width * channels; }
  /// The offset of the element in row `y` and column `x`, with the image and channel of `at`.
  LOCKSTEP_HOST_DEVICE std::int64_t offset(const PixelIndex& at, std::int64_t y,
                                           std::int64_t x) const {
    return ((at.image * height + y) * width + x) * channels + at.channel;
  }
  /// The address of that element.
  LOCKSTEP_HOST_DEVICE T* address(const PixelIndex& at, std::int64_t y, std::int64_t x) const {
    return data + offset(at, y, x);
  }
  /// Rounds `values` to `T`, and writes them to the channels from `at` on.
  template <class Lanes>
  LOCKSTEP_HOST_DEVICE void store(const PixelIndex& at, const Wide<T>* values) const {
    Lanes::store(address(at, at.y, at.x), [&](int c) { return T(values[c]); });
  }

  T* data;
  std::int64_t images, height, width, channels;
};

/// Like `with_type`, for a dtype that must be bfloat16, float32 or float64.
template <class Body>
void with_pixel_type(DType dtype, const Body& body) {
  if (dtype == DType::BFloat16) return body(BFloat16{});
  with_float_type(dtype, body);
}

}  // namespace lockstep::detail
