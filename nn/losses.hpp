#pragma once

#include <cstdint>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// What a loss does with its per-item values. The mean of no items is NaN, as in PyTorch, but it
/// back-propagates zeros.
enum class Reduction : std::uint8_t { None, Mean, Sum };

struct CrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
};

/// -log softmax(logits)[target], for logits [rows, classes] and integer targets [rows].
/// Large logits and logits of -infinity are safe.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

struct MseLossOptions {
  Reduction reduction = Reduction::Mean;
};

/// (input - target)². The shapes must be equal: broadcasting [n, 1] with [n] is always a bug.
Tensor mse_loss(const Tensor& input, const Tensor& target, const MseLossOptions& options = {});

}  // namespace lockstep
