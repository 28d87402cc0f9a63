#pragma once

/// \file
/// Convolutions of sequences and images.
///
/// As in PyTorch, the kernel is not flipped and the padding is zeros. A result may be
/// channels-last, which means that the channels of a pixel lie side by side in memory. So flatten
/// it with `flatten` or `reshape`, and not with `view`. Under autocast, float32 operands are
/// rounded to bfloat16.

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/size2.hpp>

namespace lockstep {

/// Options for `conv1d`.
struct Conv1dOptions {
  std::int64_t stride = 1;    ///< How far the kernel moves from one output to the next.
  std::int64_t padding = 0;   ///< How many zeros are put at each end of the input.
  std::int64_t dilation = 1;  ///< How far apart the kernel's entries lie.
  std::int64_t groups = 1;    ///< The channels are cut into this many groups, which do not mix.
};

/// Options for `conv2d`.
struct Conv2dOptions {
  Size2 stride = 1;         ///< How far the kernel moves from one output to the next.
  Size2 padding = 0;        ///< How many zeros are put on each side of the input.
  Size2 dilation = 1;       ///< How far apart the kernel's entries lie.
  std::int64_t groups = 1;  ///< The channels are cut into this many groups, which do not mix.
};

/// Options for `conv_transpose2d`.
struct ConvTranspose2dOptions {
  Size2 stride = 1;   ///< How far the kernel moves over the output from one input to the next.
  Size2 padding = 0;  ///< How many pixels are cut from each side of the output.
  /// How many pixels are added at the bottom and the right. It must be less than the stride or the
  /// dilation.
  Size2 output_padding = 0;
  std::int64_t groups = 1;  ///< The channels are cut into this many groups, which do not mix.
  Size2 dilation = 1;       ///< How far apart the kernel's entries lie.
};

/// Convolves sequences of shape [N, in, L] or [in, L] with a weight of shape [out, in / groups,
/// kernel]. It is otherwise like `conv2d`.
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOptions& options = {});

/// Convolves images of shape [N, in, H, W] or [in, H, W] with a weight of shape [out, in / groups,
/// R, S], and adds `bias`, which is [out] or undefined.
///
/// The result's height is (H + 2 padding - dilation (R - 1) - 1) / stride + 1, rounded down, and
/// its width likewise. Throws if the shapes, dtypes or devices do not match, if an option is out of
/// range, or if the kernel is larger than the padded input.
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

/// Applies the transpose of `conv2d`, which enlarges images if the stride is above 1. The input is
/// [N, in, H, W] or [in, H, W], the weight is [in, out / groups, R, S], and `bias` is [out] or
/// undefined.
///
/// The result's height is (H - 1) stride - 2 padding + dilation (R - 1) + output_padding + 1, and
/// its width likewise. Throws if the shapes, dtypes or devices do not match, if an option is out of
/// range, or if the result would have no pixels.
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

}  // namespace lockstep
