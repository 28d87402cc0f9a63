#pragma once

/// \file
/// Convolutional layers. Each draws its weight and then its bias uniformly between ±1/sqrt(fan-in),
/// as PyTorch does. The fan-in is the number of elements in `weight[0]`.

#include <lockstep/autograd/convolution.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

/// Options for `Conv1d`.
struct Conv1dOptions {
  std::int64_t stride = 1;       ///< How far the kernel moves from one output to the next.
  std::int64_t padding = 0;      ///< How many zeros are put at each end of the input.
  std::int64_t dilation = 1;     ///< How far apart the kernel's entries lie.
  std::int64_t groups = 1;       ///< The channels are cut into this many groups, which do not mix.
  bool bias = true;              ///< Whether the layer has a bias.
  Device device = {};            ///< Where the parameters are stored.
  DType dtype = DType::Float32;  ///< The parameters' dtype, which must be floating-point.
};

/// A layer that applies `conv1d`.
class Conv1d : public Layer {
 public:
  /// Throws unless the sizes are positive, `groups` divides both numbers of channels, and the dtype
  /// is floating-point.
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv1dOptions& options = {});

  /// Maps [N, in_channels, L] to [N, out_channels, L']. N may be left out. Throws as `conv1d` does.
  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< The weight, [out_channels, in_channels / groups, kernel_size].
  const Tensor bias;    ///< The bias, [out_channels], or undefined if the layer has none.

 private:
  lockstep::Conv1dOptions options_;
};

/// Options for `Conv2d`.
struct Conv2dOptions {
  Size2 stride = 1;              ///< How far the kernel moves from one output to the next.
  Size2 padding = 0;             ///< How many zeros are put on each side of the input.
  Size2 dilation = 1;            ///< How far apart the kernel's entries lie.
  std::int64_t groups = 1;       ///< The channels are cut into this many groups, which do not mix.
  bool bias = true;              ///< Whether the layer has a bias.
  Device device = {};            ///< Where the parameters are stored.
  DType dtype = DType::Float32;  ///< The parameters' dtype, which must be floating-point.
};

/// A layer that applies `conv2d`.
class Conv2d : public Layer {
 public:
  /// Throws unless the sizes are positive, `groups` divides both numbers of channels, and the dtype
  /// is floating-point.
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2 kernel_size,
         const Conv2dOptions& options = {});

  /// Maps [N, in_channels, H, W] to [N, out_channels, H', W']. N may be left out. Throws as
  /// `conv2d` does.
  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< The weight, [out_channels, in_channels / groups, height, width].
  const Tensor bias;    ///< The bias, [out_channels], or undefined if the layer has none.

 private:
  lockstep::Conv2dOptions options_;
};

/// Options for `ConvTranspose2d`.
struct ConvTranspose2dOptions {
  Size2 stride = 1;   ///< How far the kernel moves over the output from one input to the next.
  Size2 padding = 0;  ///< How many pixels are cut from each side of the output.
  Size2 output_padding = 0;      ///< How many pixels are added at the bottom and the right.
  std::int64_t groups = 1;       ///< The channels are cut into this many groups, which do not mix.
  bool bias = true;              ///< Whether the layer has a bias.
  Size2 dilation = 1;            ///< How far apart the kernel's entries lie.
  Device device = {};            ///< Where the parameters are stored.
  DType dtype = DType::Float32;  ///< The parameters' dtype, which must be floating-point.
};

/// A layer that applies `conv_transpose2d`.
class ConvTranspose2d : public Layer {
 public:
  /// Throws unless the sizes are positive, `groups` divides both numbers of channels, and the dtype
  /// is floating-point.
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Size2 kernel_size,
                  const ConvTranspose2dOptions& options = {});

  /// Maps [N, in_channels, H, W] to [N, out_channels, H', W']. N may be left out. Throws as
  /// `conv_transpose2d` does.
  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< The weight, [in_channels, out_channels / groups, height, width].
  const Tensor bias;    ///< The bias, [out_channels], or undefined if the layer has none.

 private:
  lockstep::ConvTranspose2dOptions options_;
};

}  // namespace lockstep::nn
