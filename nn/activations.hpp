#pragma once

// Layers without parameters.

#include <lockstep/autograd/ops.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

class ReLU : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return relu(input); }
};

class GELU : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return gelu(input); }
};

class SiLU : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return silu(input); }
};

class Tanh : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return tanh(input); }
};

class Sigmoid : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return sigmoid(input); }
};

class Softplus : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return softplus(input); }
};

class Identity : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return input; }
};

class LeakyReLU : public Layer {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}
  Tensor forward(const Tensor& input) override { return leaky_relu(input, negative_slope_); }

 private:
  double negative_slope_;
};

class Softmax : public Layer {
 public:
  explicit Softmax(std::int64_t dim) : dim_(dim) {}
  Tensor forward(const Tensor& input) override { return softmax(input, dim_); }

 private:
  std::int64_t dim_;
};

class LogSoftmax : public Layer {
 public:
  explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}
  Tensor forward(const Tensor& input) override { return log_softmax(input, dim_); }

 private:
  std::int64_t dim_;
};

class Flatten : public Layer {
 public:
  explicit Flatten(std::int64_t start_dim = 1) : start_dim_(start_dim) {}
  Tensor forward(const Tensor& input) override { return flatten(input, start_dim_); }

 private:
  std::int64_t start_dim_;
};

class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5) : p_(p) {}
  Tensor forward(const Tensor& input) override { return dropout(input, p_, is_training()); }

 private:
  double p_;
};

}  // namespace lockstep::nn
