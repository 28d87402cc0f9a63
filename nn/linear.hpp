#pragma once

#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

struct LinearOptions {
  bool bias = true;
  Device device = {};
  DType dtype = DType::Float32;
};

/// y = x weightᵀ + bias, over the last dimension of x.
class Linear : public Layer {
 public:
  /// Draws the weight, then the bias, uniformly on ±1/sqrt(in_features), as PyTorch does.
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// Uses these very tensors, which is how two layers tie their weights.
  explicit Linear(const Tensor& shared_weight, const Tensor& shared_bias = {});

  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< [out_features, in_features]
  const Tensor bias;    ///< [out_features], or undefined.
};

}  // namespace lockstep::nn
