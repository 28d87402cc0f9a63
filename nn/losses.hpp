#pragma once

#include <cstdint>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// What a loss does with its per-item values. The mean of no items is NaN, as in PyTorch, but it
/// back-propagates zeros.
enum class Reduction : std::uint8_t { None, Mean, Sum };

struct CrossEntropyOptions {
  Tensor weight = {};  ///< For each class. A mean then divides by the sum of its targets' weights.
  std::int64_t ignore_index = -100;  ///< Such a target adds nothing, whatever its logits are.
  Reduction reduction = Reduction::Mean;
  double label_smoothing = 0;
};

/// -log softmax(logits)[target], for logits [rows, classes, ...] and integer targets [rows, ...].
/// Large logits and logits of -infinity are safe.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

// Below, the input and the target must have one shape: broadcasting [n, 1] with [n] is always a
// bug.

struct BceWithLogitsOptions {
  Tensor weight = {};  ///< Broadcast over the losses.
  Reduction reduction = Reduction::Mean;
  Tensor pos_weight = {};  ///< Broadcast over the positive part of each loss.
};

/// -(target log p + (1 - target) log(1 - p)), where p is sigmoid(input). Large logits are safe.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options = {});

struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

/// (input - target)²
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
/// |input - target|
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

}  // namespace lockstep
