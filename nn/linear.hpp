#pragma once

/// \file
/// The `Linear` layer.

#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

/// Options for `Linear`.
struct LinearOptions {
  bool bias = true;              ///< Whether the layer has a bias.
  Device device = {};            ///< Where the parameters are stored.
  DType dtype = DType::Float32;  ///< The parameters' dtype, which must be floating-point.
};

/// A fully connected layer. It computes y = x weightᵀ + bias over the last dimension of x.
class Linear : public Layer {
 public:
  /// Draws the weight and then the bias uniformly between ±1/sqrt(in_features), as PyTorch does.
  /// Throws if a size is negative or the dtype is not floating-point.
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// Uses existing tensors as the parameters without copying them, so that two layers can tie their
  /// weights. The bias is optional. Throws unless they are floating-point leaves.
  explicit Linear(const Tensor& shared_weight, const Tensor& shared_bias = {});

  /// Maps [..., in_features] to [..., out_features]. Throws if the input's last dimension, dtype or
  /// device does not match the weight's.
  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< The weight, [out_features, in_features].
  const Tensor bias;    ///< The bias, [out_features], or undefined if the layer has none.
};

}  // namespace lockstep::nn
