#pragma once

/// \file
/// `interpolate`, which resizes images.

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/size2.hpp>

namespace lockstep {

/// How `interpolate` computes a pixel.
enum class InterpolateMode : std::uint8_t {
  Nearest,  ///< It copies one pixel of the input.
  Bilinear  ///< It blends the four pixels of the input that lie around it.
};

/// A factor for the size of an image. Write one number for both dimensions, or `{height, width}`.
struct Scale2 {
  /// Uses the same factor for the height and the width.
  constexpr Scale2(double both) : height(both), width(both) {}
  /// Uses one factor for each dimension.
  constexpr Scale2(double rows, double columns) : height(rows), width(columns) {}
  /// Compares both factors.
  constexpr bool operator==(const Scale2&) const = default;

  double height;  ///< The factor for dimension 2 of [N, C, H, W].
  double width;   ///< The factor for dimension 3.
};

/// Options for `interpolate`. Set either `size` or `scale_factor`.
struct InterpolateOptions {
  Size2 size = 0;           ///< The height and width of the result.
  Scale2 scale_factor = 0;  ///< Multiplies the height and width, which are then rounded down.
  InterpolateMode mode = InterpolateMode::Nearest;  ///< How a pixel is computed.
  /// For `Bilinear`, lines up the centres of the corner pixels instead of the images' outer edges.
  bool align_corners = false;
};

/// Resizes floating-point images of shape [N, C, H, W]. The result has the input's dtype, and is
/// channels-last if the input is. Throws unless the options give exactly one size, of at least 1.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace lockstep
