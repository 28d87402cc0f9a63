#pragma once

/// \file
/// Group normalisation and RMS normalisation. `layer_norm` is in ops.hpp.

#include <functional>
#include <optional>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// Splits the channels of an input of shape [N, C, ...] into `num_groups` groups, and normalises
/// each group of each sample to mean 0 and variance 1. It then applies `weight` and `bias`, which
/// are [C] or undefined. Channels-last images stay so. Throws unless the input is floating-point
/// and `num_groups` divides C.
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Divides `input` by its root mean square over the last dimensions, whose sizes are
/// `normalized_shape`, and multiplies it by `weight`, which has that shape or is undefined. `eps`
/// is added under the root. By default it is the machine epsilon of float64 for such an input, and
/// otherwise of float32. Throws unless the input is floating-point and ends in `normalized_shape`.
Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});

namespace detail {

/// The ranks that share a batch, each with some of its rows.
struct BatchRanks {
  int rank = 0;
  int size = 1;
  /// Replaces `values` by their sums over the ranks. Errors name the call by its `purpose`.
  std::function<void(const Tensor& values, const char* purpose)> all_reduce = {};
};

/// The arguments of `batch_norm`. Each tensor is [C], or undefined.
struct BatchNormArguments {
  Tensor weight, bias, running_mean, running_var;
  /// Whether to normalise with the batch's statistics, and move the running statistics towards
  /// them. Otherwise it normalises with the running statistics.
  bool uses_batch;
  double momentum, eps;
  BatchRanks ranks;
};

/// Normalises each channel of an input of shape [N, C, ...] over all the other dimensions. With
/// several ranks, forward and backward each make one all-reduce. `op` names it in errors.
Tensor batch_norm(const char* op, const Tensor& input, const BatchNormArguments& arguments);

}  // namespace detail
}  // namespace lockstep
