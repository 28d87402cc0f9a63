#pragma once

/// \file
/// Functions that prepare and augment an image of shape [C, H, W], with torchvision's results.
///
/// The random ones draw the numbers that torchvision draws. Call them in a dataset's `get` or in a
/// transform. Their choices then depend only on the seed, the epoch and the sample.
///
/// A result may be the input itself or a view of it.

#include <array>
#include <cstdint>
#include <vector>

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/size2.hpp>

namespace lockstep::data {

/// The filter with which `resize` weights the pixels near each new one.
enum class Interpolation : std::uint8_t {
  Bilinear,  ///< A triangle, which is torchvision's default.
  Bicubic    ///< A cubic, which is sharper. Most of timm's models were trained with it.
};

/// Scales a uint8 or float32 image on the CPU to `{height, width}`, with antialiasing. A uint8
/// image gets the same pixels as in Pillow. Throws for any other image, or unless all sizes are
/// positive. No gradient flows through it.
Tensor resize(const Tensor& image, Size2 size,
              Interpolation interpolation = Interpolation::Bilinear);
/// Scales an image so that its shorter side has `shorter_side` pixels, and keeps its proportions.
Tensor resize(const Tensor& image, std::int64_t shorter_side,
              Interpolation interpolation = Interpolation::Bilinear);

/// Returns the part of the given size whose first pixel is in row `top` and column `left`. Whatever
/// lies outside the image is `fill`. Throws unless the size is positive.
Tensor crop(const Tensor& image, std::int64_t top, std::int64_t left, Size2 size, Scalar fill = 0);
/// Returns the middle part of the given size. A smaller image is padded with 0.
Tensor center_crop(const Tensor& image, Size2 size);

/// The options of `random_crop`.
struct RandomCropOptions {
  Size2 padding = 0;  ///< The rows and the columns that are first added on each side.
  Scalar fill = 0;    ///< The value of those.
};

/// Returns a part of the given size from a random place. Throws if the padded image is smaller.
Tensor random_crop(const Tensor& image, Size2 size, const RandomCropOptions& options = {});

/// The options of `random_resized_crop`.
struct RandomResizedCropOptions {
  /// The least and the greatest share of the image's area.
  std::array<double, 2> scale = {0.08, 1.0};
  /// The least and the greatest ratio of the part's width to its height.
  std::array<double, 2> ratio = {3.0 / 4, 4.0 / 3};
  Interpolation interpolation = Interpolation::Bilinear;  ///< The filter for resizing.
};

/// Crops a part of random area, proportions and place, and resizes it to `size`. Throws as `resize`
/// does, or unless both ranges are positive and in order.
Tensor random_resized_crop(const Tensor& image, Size2 size,
                           const RandomResizedCropOptions& options = {});

/// Mirrors an image from left to right.
Tensor horizontal_flip(const Tensor& image);
/// Mirrors an image with probability `p`. Throws unless `p` lies in [0, 1].
Tensor random_horizontal_flip(const Tensor& image, double p = 0.5);

/// Converts uint8 values to float32 values in [0, 1], as torchvision's `ToTensor` does. It takes a
/// batch too, on any device. Throws for any other dtype.
Tensor to_float(const Tensor& image);
/// Subtracts `mean` from each channel, and divides it by `std`. Each list has one number for every
/// channel, or one for all. It takes a batch too, on any device. Throws unless the image is
/// floating-point, the lists fit and `std` is positive.
Tensor normalize(const Tensor& image, const std::vector<double>& mean,
                 const std::vector<double>& std);

}  // namespace lockstep::data
