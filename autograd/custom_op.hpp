#pragma once

#include <functional>
#include <string>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// What the forward of a `custom_op` hands to its backward.
struct OpContext {
  /// Put tensors here instead of capturing them: they are then freed after backward, and a change
  /// in place is noticed.
  std::vector<Tensor> saved;
  /// For each input, whether anyone wants its gradient.
  std::vector<bool> needs_input_grad;
};

using OpForward = std::function<Tensor(OpContext& context)>;
/// Returns a gradient for each input, in its shape. An undefined one counts as zeros.
using OpBackward = std::function<std::vector<Tensor>(const OpContext& context, const Tensor& grad)>;

/// Runs `forward` without recording, and makes `backward` the result's derivative by `inputs`:
///
///     Tensor cube(const Tensor& x) {
///       return custom_op("cube", {x},
///           [&](OpContext& op) { op.saved = {x}; return x * x * x; },
///           [](const OpContext& op, const Tensor& grad) {
///             return std::vector{3 * square(op.saved[0]) * grad};
///           });
///     }
Tensor custom_op(const std::string& name, const std::vector<Tensor>& inputs,
                 const OpForward& forward, OpBackward backward);

struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-5;
  double rtol = 1e-3;
  bool raise_exception = true;  ///< If false, a difference gives false instead of an error.
};

/// Compares every derivative that backward finds with a central difference, for the inputs that
/// require a gradient. Those must be float64. It works on copies, so they keep their gradients.
bool gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
               const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

}  // namespace lockstep
