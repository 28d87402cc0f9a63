#pragma once

// The gradients of core/kernels/normalization.hpp, computed with tensor ops in place of its
// kernels. That is slower, but they can then be differentiated again. A pass with `create_graph`
// uses them.

#include <lockstep/autograd/record.hpp>

namespace lockstep::detail {

struct PlainNorm {
  /// Gives each element the mean of its group. It is empty if the statistics are constants.
  std::function<Tensor(const Tensor&)> group_mean;
  double eps;
  bool subtracts_mean = true;
  /// The shape in which the weight broadcasts along dimension 1. It is empty if the weight has the
  /// input's last dimensions.
  Shape channel_shape = {};
};

/// Gives a norm's input, weight and bias their gradients. The norm must have saved its input, its
/// weight, its mean and its rstd, in that order.
void plain_norm_backward(BackwardStep& step, const PlainNorm& norm);

}  // namespace lockstep::detail
