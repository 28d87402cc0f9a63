#pragma once

/// \file
/// Loss functions.

#include <cstdint>
#include <optional>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// How a loss function combines the losses of the individual items.
enum class Reduction : std::uint8_t {
  None,  ///< Returns the loss of each item.
  Mean,  ///< Returns their mean. With no items it is NaN, but its gradient is 0.
  Sum,   ///< Returns their sum.
};

/// Options for `cross_entropy`.
struct CrossEntropyOptions {
  /// An optional weight for each class, [classes], which must not require a gradient. The mean then
  /// divides by the sum of the targets' weights instead of by their number.
  Tensor weight = {};
  /// An item with this target adds nothing to the loss or the gradient, whatever its logits are.
  /// The mean does not count it. Give `std::nullopt` if no item is ignored. Without class weights,
  /// that saves GPUs the exchange of their counts.
  std::optional<std::int64_t> ignore_index = -100;
  Reduction reduction = Reduction::Mean;  ///< How the items' losses are combined.
  /// The share of each target's probability, in [0, 1], that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// Returns the classification loss `-log(softmax(logits)[target])`. `logits` holds floating-point
/// scores, [rows, classes, ...], and `targets` holds int64 class indices, [rows, ...]. Large logits
/// do not overflow, and a logit may be -infinity to rule its class out.
///
/// `targets` may instead hold the probability of each class, with the shape of `logits`. These are
/// known as soft targets. The loss is then their weighted sum of `-log(softmax(logits))`, and the
/// mean divides by the number of items, even with class weights. No item can be ignored.
///
/// Throws if the shapes, dtypes, devices or options do not fit. A target that is neither in [0,
/// classes) nor `ignore_index` throws too; on a GPU, that error comes at a later wait for the
/// device.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

/// Options for `nll_loss`. They mean the same as those of `cross_entropy`.
struct NllLossOptions {
  Tensor weight = {};  ///< An optional weight for each class, which must not require a gradient.
  std::optional<std::int64_t> ignore_index = -100;  ///< The target of the items to leave out.
  Reduction reduction = Reduction::Mean;            ///< How the items' losses are combined.
};

/// Returns the negative log-likelihood, `-log_probabilities[target]`. `log_probabilities` is [rows,
/// classes, ...], as `log_softmax` gives, and `targets` holds int64 class indices, [rows, ...].
/// Throws as `cross_entropy` does.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const NllLossOptions& options = {});

// The losses below do not broadcast the input against the target. Shapes [n, 1] and [n] would
// broadcast to [n, n] and silently give the wrong loss. The result has the wider of the two dtypes.

/// Options for `binary_cross_entropy_with_logits`. Both weights are optional, and must broadcast to
/// the input's shape.
struct BceWithLogitsOptions {
  Tensor weight = {};                     ///< Multiplies each element's loss.
  Reduction reduction = Reduction::Mean;  ///< How the elements' losses are combined.
  Tensor pos_weight = {};  ///< Multiplies only the term for a positive target, `target * log(p)`.
};

/// Returns `-(target * log(p) + (1 - target) * log(1 - p))`, where p is `sigmoid(input)` and
/// `target` holds probabilities. Large inputs do not overflow. Throws unless `input` is
/// floating-point and `target` has its shape and device. A target outside [0, 1] throws too, unless
/// its `weight` is 0; on a GPU, that error comes at a later wait for the device.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options = {});

/// Options for `mse_loss` and `l1_loss`.
struct LossOptions {
  Reduction reduction = Reduction::Mean;  ///< How the elements' losses are combined.
};

/// Returns the squared error, (input - target)². Throws unless `input` is floating-point and
/// `target` has its shape and device.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
/// Returns the absolute error, `abs(input - target)`. Throws as `mse_loss` does.
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

}  // namespace lockstep
