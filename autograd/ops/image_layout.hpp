#pragma once

// What the ops that change the height and width of images share.

#include <algorithm>

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

/// Returns whether `images` is [N, C, H, W] with the channels of a pixel side by side in memory.
inline bool has_adjacent_channels(const Array& images) {
  return images.dim() == 4 && images.strides()[1] == 1;
}

/// Converts between an op's images, which are [N, C, H, W] or [C, H, W], and the contiguous
/// [N, H, W, C] that its kernels take. Channels-last images are that already. Row-major images are
/// too, if each channel is seen as an image of its own, and a GPU takes them so. The CPU's SIMD
/// lanes need several channels side by side, so there they are copied. The result and the gradient
/// keep the input's order in memory.
class ImageLayout {
 public:
  /// Throws unless `input` holds floating-point images of which this rank has every pixel.
  ImageLayout(const char* op, const Tensor& input)
      : shape_(array_of(op, input).shape()),
        is_channels_last_(has_adjacent_channels(array_of(op, input))) {
    if (shape_.size() != 3 && shape_.size() != 4)
      fail("[{}] the input has shape {}; it must be [N, C, H, W] or [C, H, W]", op, shape_);
    if (height() == 0 || width() == 0)
      fail("[{}] the input has shape {}, so its images have no pixels", op, shape_);
    if (!is_floating_point(input.dtype()))
      fail("[{}] the input is {}; convert it with to(DType::Float32) first", op, input.dtype());
    if (split_dim_of(input) >= height_dim()) {
      fail(
          "[{}] the height or width is split over the ranks; make it whole first, with "
          "gather_output or dist::differentiable::all_gather",
          op);
    }
    const std::int64_t planes = shape_.size() == 4 ? shape_[0] * shape_[1] : shape_[0];
    if (is_channels_last_) {
      channels_ = shape_[1];
    } else if (input.device().is_cpu() && planes > 0) {
      channels_ = planes % (4 * kLanes) == 0 ? 4 * kLanes : std::min(planes, kLanes);
      while (planes % channels_ != 0) ++channels_;
    }
    images_ = is_channels_last_ ? shape_[0] : planes / channels_;
  }

  std::int64_t height() const { return shape_[height_dim()]; }
  std::int64_t width() const { return shape_[height_dim() + 1]; }

  /// Returns the shape that the kernels see, for images with that many rows and columns.
  Shape pixel_shape(std::int64_t rows, std::int64_t columns) const {
    return {images_, rows, columns, channels_};
  }

  /// Calls `kernel(in, out)` to compute, from `images` of any height and width, images with that
  /// many rows and columns. `in` and `out` have the shapes that the kernels see.
  template <class Kernel>
  Array compute(const Array& images, std::int64_t rows, std::int64_t columns,
                const Kernel& kernel) const {
    Shape shape = shape_;
    shape[height_dim()] = rows;
    shape[height_dim() + 1] = columns;
    const DType dtype = images.dtype();
    const Device device = images.device();
    Array out = is_channels_last_
                    ? empty_channels_last(shape, dtype, device)
                    : Array::empty(pixel_shape(rows, columns), dtype, device).permute({0, 3, 1, 2});
    if (out.numel() > 0) {
      const Array in = kernels::reshape(
          images, {images_, channels_, images.size(height_dim()), images.size(height_dim() + 1)});
      kernel(kernels::contiguous(in.permute({0, 2, 3, 1})), out.permute({0, 2, 3, 1}));
    }
    return is_channels_last_ ? out : kernels::contiguous(out).with_shape(shape);
  }

  /// Returns `result`, which is split by images or channels if `input` is.
  Tensor place(Tensor result, const Tensor& input) const {
    const Placement* placement = placement_of(input);
    if (!has_split_dim(placement)) return result;
    return with_placement(std::move(result), placement->dim < height_dim() ? placement : nullptr);
  }

 private:
  static constexpr std::int64_t kLanes = 16;  ///< The CPU computes 16 or 64 channels at a time.

  std::size_t height_dim() const { return shape_.size() - 2; }

  Shape shape_;
  bool is_channels_last_;
  /// How the kernels see the N times C planes. Row-major planes may be grouped in any way.
  std::int64_t images_ = 0, channels_ = 1;
};

}  // namespace lockstep::detail
