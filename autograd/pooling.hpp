#pragma once

/// \file
/// Max and average pooling, which shrink images by summarising windows of their pixels.
///
/// Each function takes floating-point images of shape [N, C, H, W] or [C, H, W], and treats every
/// channel on its own. The result has the input's dtype, and is channels-last if the input is.

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/size2.hpp>

namespace lockstep {

/// Options for `max_pool2d`.
struct MaxPool2dOptions {
  Size2 stride = 0;    ///< The distance between windows. 0 stands for the kernel's size.
  Size2 padding = 0;   ///< How far windows reach past each edge. At most half the kernel's size.
  Size2 dilation = 1;  ///< The distance between the elements of a window.
  /// Rounds the number of windows up, so that the last one may be incomplete.
  bool ceil_mode = false;
};

/// Options for `avg_pool2d`.
struct AvgPool2dOptions {
  Size2 stride = 0;   ///< The distance between windows. 0 stands for the kernel's size.
  Size2 padding = 0;  ///< How far windows reach past each edge. At most half the kernel's size.
  /// Rounds the number of windows up, so that the last one may be incomplete.
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< Whether the average counts the padding, as zeros.
};

/// Returns the largest element of each window, or NaN if the window holds one. Of equal elements,
/// the first gets the gradient. Throws if no window fits.
Tensor max_pool2d(const Tensor& input, Size2 kernel_size, const MaxPool2dOptions& options = {});
/// Returns the average of each window. Throws if no window fits.
Tensor avg_pool2d(const Tensor& input, Size2 kernel_size, const AvgPool2dOptions& options = {});

/// Like `max_pool2d`, with windows that are chosen so that the result has `output_size`.
Tensor adaptive_max_pool2d(const Tensor& input, Size2 output_size);
/// Like `avg_pool2d`, with windows that are chosen so that the result has `output_size`. A size of
/// 1 averages each whole channel.
Tensor adaptive_avg_pool2d(const Tensor& input, Size2 output_size);

}  // namespace lockstep
