#pragma once

/// \file
/// Layers that shrink images by pooling. They have no parameters.

#include <lockstep/autograd/pooling.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

/// Keeps the largest element of each window.
class MaxPool2d : public Layer {
 public:
  /// Takes the size of a window. By default the windows lie side by side.
  explicit MaxPool2d(Size2 kernel_size, const MaxPool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  /// Returns `max_pool2d(input, kernel_size, options)`.
  Tensor forward(const Tensor& input) override { return max_pool2d(input, kernel_size_, options_); }

 private:
  Size2 kernel_size_;
  MaxPool2dOptions options_;
};

/// Averages each window.
class AvgPool2d : public Layer {
 public:
  /// Takes the size of a window. By default the windows lie side by side.
  explicit AvgPool2d(Size2 kernel_size, const AvgPool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  /// Returns `avg_pool2d(input, kernel_size, options)`.
  Tensor forward(const Tensor& input) override { return avg_pool2d(input, kernel_size_, options_); }

 private:
  Size2 kernel_size_;
  AvgPool2dOptions options_;
};

/// Max pooling whose result has the same size for any size of input.
class AdaptiveMaxPool2d : public Layer {
 public:
  /// Takes the height and width of the result.
  explicit AdaptiveMaxPool2d(Size2 output_size) : output_size_(output_size) {}
  /// Returns `adaptive_max_pool2d(input, output_size)`.
  Tensor forward(const Tensor& input) override { return adaptive_max_pool2d(input, output_size_); }

 private:
  Size2 output_size_;
};

/// Average pooling whose result has the same size for any size of input.
class AdaptiveAvgPool2d : public Layer {
 public:
  /// Takes the height and width of the result.
  explicit AdaptiveAvgPool2d(Size2 output_size) : output_size_(output_size) {}
  /// Returns `adaptive_avg_pool2d(input, output_size)`.
  Tensor forward(const Tensor& input) override { return adaptive_avg_pool2d(input, output_size_); }

 private:
  Size2 output_size_;
};

}  // namespace lockstep::nn
