#pragma once

/// \file
/// Layers that enlarge images: `Upsample` and `Pad`. They have no parameters.

#include <utility>
#include <vector>

#include <lockstep/autograd/interpolate.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

/// Resizes images by interpolation.
class Upsample : public Layer {
 public:
  /// Takes the new size or a factor, as in `Upsample({.scale_factor = 2})`.
  explicit Upsample(const InterpolateOptions& options) : options_(options) {}
  /// Returns `interpolate(input, options)`.
  Tensor forward(const Tensor& input) override { return interpolate(input, options_); }

 private:
  InterpolateOptions options_;
};

/// Adds a border. It stands for all of PyTorch's padding layers, such as `ZeroPad2d` and
/// `ReflectionPad2d`.
class Pad : public Layer {
 public:
  /// Takes the arguments of `Tensor::pad`. For images, `amounts` is {left, right, top, bottom}.
  explicit Pad(std::vector<std::int64_t> amounts, const PadOptions& options = {})
      : amounts_(std::move(amounts)), options_(options) {}
  /// Returns `input.pad(amounts, options)`.
  Tensor forward(const Tensor& input) override { return input.pad(amounts_, options_); }

 private:
  std::vector<std::int64_t> amounts_;
  PadOptions options_;
};

}  // namespace lockstep::nn
