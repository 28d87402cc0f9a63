// The CUDA kernels of im2col. They take contiguous images, so that a warp reads and writes
// neighbouring elements. A thread handles all the entries of the convolution's kernel, so it finds
// its own position only once.

#include <lockstep/core/cuda/divisor.hpp>
#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/unfold.hpp>

namespace lockstep::detail::cuda {
namespace {

/// The sizes along the height or the width, with those that a kernel divides by.
struct DividingAxis : Unfolding::Axis {
  explicit DividingAxis(const Axis& axis)
      : Axis(axis), by_pixels(pixels), by_places(places), by_stride(stride) {}

  /// Returns the same as `place_of`.
  __device__ std::int64_t place_over(std::int64_t pixel, std::int64_t k) const {
    const std::int64_t start = pixel + padding - k * dilation;
    const auto [place, rest] = by_stride.divide(start < 0 ? 0 : start);
    return start >= 0 && rest == 0 && place < places ? place : -1;
  }

  Divisor by_pixels, by_places, by_stride;
};

/// A thread writes columns[c, r, s, n, p, q] for all r and s.
template <class T>
__global__ void unfold_kernel(Divisor batch, std::int64_t channels, DividingAxis y, DividingAxis x,
                              const T* __restrict__ images, T* __restrict__ columns) {
  const std::int64_t patches = batch.value() * y.places * x.places;
  for (std::int64_t i = first_item(); i < channels * patches; i += item_step()) {
    const auto [line, q] = x.by_places.divide(i);
    const auto [plane, p] = y.by_places.divide(line);
    const auto [c, n] = batch.divide(plane);
    const T* image = images + (n * channels + c) * y.pixels * x.pixels;
    T* entry = columns + c * y.kernel * x.kernel * patches + (i - c * patches);
    for (std::int64_t r = 0; r < y.kernel; ++r) {
      const std::int64_t h = y.pixel_at(p, r);
#pragma unroll 3
      for (std::int64_t s = 0; s < x.kernel; ++s, entry += patches) {
        const std::int64_t w = x.pixel_at(q, s);
        *entry = h >= 0 && w >= 0 ? image[h * x.pixels + w] : T{0};
      }
    }
  }
}

/// A thread writes one element of the images, and adds its terms in the CPU's order.
template <class T>
__global__ void fold_kernel(std::int64_t batch, Divisor channels, DividingAxis y, DividingAxis x,
                            const T* columns, T* images) {
  const std::int64_t patches = batch * y.places * x.places;
  for (std::int64_t i = first_item(); i < batch * channels.value() * y.pixels * x.pixels;
       i += item_step()) {
    const auto [line, w] = x.by_pixels.divide(i);
    const auto [plane, h] = y.by_pixels.divide(line);
    const auto [n, c] = channels.divide(plane);
    T sum = 0;
    for (std::int64_t r = 0; r < y.kernel; ++r) {
      const std::int64_t p = y.place_over(h, r);
      if (p < 0) continue;
      const T* entries =
          columns + (c * y.kernel + r) * x.kernel * patches + (n * y.places + p) * x.places;
      const auto load = [&, column = w](std::int64_t s) {
        const std::int64_t q = x.place_over(column, s);
        return q >= 0 ? entries[s * patches + q] : T{0};
      };
      for_each_loaded<3, std::int64_t>(0, x.kernel, 1, load,
                                       [&](std::int64_t /*s*/, T term) { sum += term; });
    }
    images[i] = sum;
  }
}

}  // namespace

void CudaBackend::unfold(const UnfoldJob& job) {
  const Unfolding sizes(job);
  const DividingAxis y(sizes.y), x(sizes.x);
  const bool is_staged = !job.images.is_contiguous();
  const Array images = is_staged ? Array::empty_like(job.images) : job.images;
  if (is_staged && !job.fold) copy(job.images, images);
  with_float_type(images.dtype(), [&]<class T>(T /*zero*/) {
    if (job.fold) {
      launch_for_items(*this, images.numel(), fold_kernel<T>, sizes.batch, Divisor(sizes.channels),
                       y, x, job.columns.data<T>(), images.data<T>());
    } else {
      launch_for_items(*this, job.columns.numel() / y.kernel / x.kernel, unfold_kernel<T>,
                       Divisor(sizes.batch), sizes.channels, y, x, images.data<T>(),
                       job.columns.data<T>());
    }
  });
  if (is_staged && job.fold) copy(images, job.images);
}

}  // namespace lockstep::detail::cuda
