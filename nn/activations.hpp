#pragma once

/// \file
/// Layers that have no parameters: activation functions, `Flatten` and `Dropout`.

#include <lockstep/autograd/ops.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

/// The rectified linear unit, which sets negative elements to 0.
class ReLU : public Layer {
 public:
  /// Returns `relu(input)`.
  Tensor forward(const Tensor& input) override { return relu(input); }
};

/// How `GELU` computes the normal distribution's cumulative probability.
enum class GeluApproximation : std::uint8_t {
  None,  ///< Exactly, as `gelu` does.
  Tanh,  ///< With a tanh, as `gelu_tanh` and GPT-2 do.
};

/// The Gaussian error linear unit.
class GELU : public Layer {
 public:
  /// Makes the exact form.
  GELU() = default;
  /// Takes the form to compute.
  explicit GELU(GeluApproximation approximate) : approximate_(approximate) {}
  /// Returns `gelu(input)` or `gelu_tanh(input)`.
  Tensor forward(const Tensor& input) override {
    return approximate_ == GeluApproximation::Tanh ? gelu_tanh(input) : gelu(input);
  }

 private:
  GeluApproximation approximate_ = GeluApproximation::None;
};

/// The sigmoid linear unit, x sigmoid(x).
class SiLU : public Layer {
 public:
  /// Returns `silu(input)`.
  Tensor forward(const Tensor& input) override { return silu(input); }
};

/// The hyperbolic tangent, which maps each element to between -1 and 1.
class Tanh : public Layer {
 public:
  /// Returns `tanh(input)`.
  Tensor forward(const Tensor& input) override { return tanh(input); }
};

/// The logistic function, which maps each element to between 0 and 1.
class Sigmoid : public Layer {
 public:
  /// Returns `sigmoid(input)`.
  Tensor forward(const Tensor& input) override { return sigmoid(input); }
};

/// A smooth form of ReLU, log(1 + exp(x)).
class Softplus : public Layer {
 public:
  /// Returns `softplus(input)`.
  Tensor forward(const Tensor& input) override { return softplus(input); }
};

/// A placeholder layer that does nothing.
class Identity : public Layer {
 public:
  /// Returns `input` itself.
  Tensor forward(const Tensor& input) override { return input; }
};

/// A ReLU that scales negative elements instead of setting them to 0.
class LeakyReLU : public Layer {
 public:
  /// Takes the factor for negative elements.
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}
  /// Returns `leaky_relu(input, negative_slope)`.
  Tensor forward(const Tensor& input) override { return leaky_relu(input, negative_slope_); }

 private:
  double negative_slope_;
};

/// Turns scores into probabilities.
class Softmax : public Layer {
 public:
  /// Takes the dimension along which the probabilities add up to 1.
  explicit Softmax(std::int64_t dim) : dim_(dim) {}
  /// Returns `softmax(input, dim)`.
  Tensor forward(const Tensor& input) override { return softmax(input, dim_); }

 private:
  std::int64_t dim_;
};

/// Turns scores into the logarithms of probabilities.
class LogSoftmax : public Layer {
 public:
  /// Takes the dimension along which the probabilities add up to 1.
  explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}
  /// Returns `log_softmax(input, dim)`.
  Tensor forward(const Tensor& input) override { return log_softmax(input, dim_); }

 private:
  std::int64_t dim_;
};

/// Merges the last dimensions of its input into one.
class Flatten : public Layer {
 public:
  /// Takes the first dimension to merge. The default keeps dimension 0, the batch.
  explicit Flatten(std::int64_t start_dim = 1) : start_dim_(start_dim) {}
  /// Returns `flatten(input, start_dim)`.
  Tensor forward(const Tensor& input) override { return flatten(input, start_dim_); }

 private:
  std::int64_t start_dim_;
};

/// Sets random elements to 0 in training mode, and does nothing in evaluation mode.
class Dropout : public Layer {
 public:
  /// Takes the probability that an element is set to 0.
  explicit Dropout(double p = 0.5) : p_(p) {}
  /// Returns `dropout(input, p, is_training())`, which throws unless `p` lies in [0, 1].
  Tensor forward(const Tensor& input) override { return dropout(input, p_, is_training()); }

 private:
  double p_;
};

}  // namespace lockstep::nn
