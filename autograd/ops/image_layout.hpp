#pragma once

// What the ops that change the height and width of images share.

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
/// too, if each channel is seen as an image of its own. So neither is copied, and the result and
/// the gradient keep the input's order in memory.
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
  }

  std::int64_t height() const { return shape_[height_dim()]; }
  std::int64_t width() const { return shape_[height_dim() + 1]; }

  /// Returns the shape that the kernels see, for images with that many rows and columns.
  Shape pixel_shape(std::int64_t rows, std::int64_t columns) const {
    if (is_channels_last_) return {shape_[0], rows, columns, shape_[1]};
    return {shape_.size() == 4 ? shape_[0] * shape_[1] : shape_[0], rows, columns, 1};
  }

  /// Returns `images`, of any height and width, as the kernels take them.
  Array to_pixels(const Array& images) const {
    if (is_channels_last_) return kernels::contiguous(images.permute({0, 2, 3, 1}));
    return kernels::contiguous(images).with_shape(
        pixel_shape(images.size(height_dim()), images.size(height_dim() + 1)));
  }

  /// Allocates images with that many rows and columns, and the dtype and device of `like`. For
  /// these, `to_pixels` returns a view, which a kernel can write to.
  Array empty_images(std::int64_t rows, std::int64_t columns, const Array& like) const {
    Shape shape = shape_;
    shape[height_dim()] = rows;
    shape[height_dim() + 1] = columns;
    return is_channels_last_ ? empty_channels_last(shape, like.dtype(), like.device())
                             : Array::empty(shape, like.dtype(), like.device());
  }

  /// Returns `result`, which is split by images or channels if `input` is.
  Tensor place(Tensor result, const Tensor& input) const {
    const Placement* placement = placement_of(input);
    if (!has_split_dim(placement)) return result;
    return with_placement(std::move(result), placement->dim < height_dim() ? placement : nullptr);
  }

 private:
  std::size_t height_dim() const { return shape_.size() - 2; }

  Shape shape_;
  bool is_channels_last_;
};

}  // namespace lockstep::detail
