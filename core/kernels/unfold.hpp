#pragma once

// Unfolding, also known as im2col, copies each patch that a convolution's kernel covers into one
// column of a matrix. Folding is its transpose: it adds each entry of the matrix to its pixel.

#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/host_device.hpp>
#include <lockstep/core/size2.hpp>

namespace lockstep::detail {

/// Unfolds `images` into `columns`, or folds them back. Both are float32, or both are float64.
struct UnfoldJob {
  bool fold = false;  ///< Whether to read `columns` and overwrite `images`.
  Size2 stride = 1, padding = 0, dilation = 1;

  Array images = {};  ///< [N, C, H, W], which may be strided.
  /// [C, R, S, N, P, Q], for a kernel of R by S pixels that is put in P by Q places. As a matrix,
  /// it has C R S rows and N P Q columns.
  Array columns = {};

  const Array& in() const { return fold ? columns : images; }
  const Array& out() const { return fold ? images : columns; }

  // Graph capture reads the job's arguments through these three.
  std::vector<Array*> arrays() {
    return fold ? std::vector{&columns, &images} : std::vector{&images, &columns};
  }
  static std::size_t outputs() { return 1; }
  std::vector<std::int64_t> settings() const {
    return {fold ? 1 : 0,  stride.height,   stride.width,  padding.height,
            padding.width, dilation.height, dilation.width};
  }
};

/// The formulas of an `UnfoldJob`. Each writes one element of the result, so no two threads add to
/// the same place. An element is named by its index in the last dimension, and by `line`, which
/// counts through all the other dimensions. cuda/unfold.cu arranges them for a GPU's threads.
struct Unfolding {
  /// The sizes along the height or the width.
  struct Axis {
    std::int64_t pixels, kernel, places, stride, padding, dilation;
    std::int64_t pitch;  ///< How far apart two neighbouring pixels are in memory.

    /// Returns the pixel under entry `k` of the kernel in that place, or -1 in the padding.
    LOCKSTEP_HOST_DEVICE std::int64_t pixel_at(std::int64_t place, std::int64_t k) const {
      const std::int64_t pixel = place * stride + k * dilation - padding;
      return pixel >= 0 && pixel < pixels ? pixel : -1;
    }
    /// Returns the place in which entry `k` of the kernel lies over that pixel, or -1 if none.
    std::int64_t place_of(std::int64_t pixel, std::int64_t k) const {
      const std::int64_t start = pixel + padding - k * dilation;
      return start >= 0 && start % stride == 0 && start / stride < places ? start / stride : -1;
    }
  };

  explicit Unfolding(const UnfoldJob& job)
      : batch(job.images.size(0)),
        channels(job.images.size(1)),
        image_pitch(job.images.strides()[0]),
        channel_pitch(job.images.strides()[1]),
        y{job.images.size(2), job.columns.size(1), job.columns.size(4),    job.stride.height,
          job.padding.height, job.dilation.height, job.images.strides()[2]},
        x{job.images.size(3), job.columns.size(2), job.columns.size(5),    job.stride.width,
          job.padding.width,  job.dilation.width,  job.images.strides()[3]} {}

  /// Writes columns[c, r, s, n, p, q].
  template <class T>
  void unfold(const T* images, T* columns, std::int64_t line, std::int64_t q) const {
    const std::int64_t p = line % y.places;
    const std::int64_t n = line / y.places % batch;
    const std::int64_t row = line / y.places / batch;
    const std::int64_t c = row / x.kernel / y.kernel;
    const std::int64_t h = y.pixel_at(p, row / x.kernel % y.kernel);
    const std::int64_t w = x.pixel_at(q, row % x.kernel);
    columns[line * x.places + q] = h >= 0 && w >= 0 ? images[offset(n, c, h, w)] : T{0};
  }

  /// Writes images[n, c, h, w], as the sum of all the entries that `unfold` would copy it to.
  template <class T>
  void fold(const T* columns, T* images, std::int64_t line, std::int64_t w) const {
    const std::int64_t h = line % y.pixels;
    const std::int64_t c = line / y.pixels % channels;
    const std::int64_t n = line / y.pixels / channels;
    T sum = 0;
    for (std::int64_t r = 0; r < y.kernel; ++r) {
      const std::int64_t p = y.place_of(h, r);
      if (p < 0) continue;
      for (std::int64_t s = 0; s < x.kernel; ++s) {
        const std::int64_t q = x.place_of(w, s);
        const std::int64_t row = (c * y.kernel + r) * x.kernel + s;
        if (q >= 0) sum += columns[((row * batch + n) * y.places + p) * x.places + q];
      }
    }
    images[offset(n, c, h, w)] = sum;
  }

  std::int64_t offset(std::int64_t n, std::int64_t c, std::int64_t h, std::int64_t w) const {
    return n * image_pitch + c * channel_pitch + h * y.pitch + w * x.pitch;
  }

  std::int64_t batch, channels, image_pitch, channel_pitch;
  Axis y, x;
};

}  // namespace lockstep::detail
