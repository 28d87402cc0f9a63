#pragma once

/// \file
/// Defining a differentiable op with its own backward function, and checking that function.

#include <functional>
#include <string>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
struct SavedTensor;
struct SavedListAccess;
}  // namespace detail

/// A vector of tensors that notes each one's values when it is put in. `custom_op` throws if its
/// forward changes one after that, unless it is the result.
class SavedList : public std::vector<Tensor> {
 public:
  /// Replaces the tensors.
  SavedList& operator=(const std::vector<Tensor>& tensors);
  /// Replaces the tensors.
  SavedList& operator=(std::initializer_list<Tensor> tensors) {
    *this = std::vector(tensors);
    return *this;
  }
  /// Adds a tensor.
  void push_back(const Tensor& tensor);
  /// Adds a tensor.
  Tensor& emplace_back(const Tensor& tensor = {}) {
    push_back(tensor);
    return back();
  }

 private:
  friend struct detail::SavedListAccess;

  bool is_noting_ = false;
  std::vector<std::pair<Tensor, std::shared_ptr<detail::SavedTensor>>> notes_;
};

/// The state that the forward function of a `custom_op` passes to its backward function.
struct OpContext {
  /// The tensors that the backward function needs. Store them here instead of capturing them in the
  /// lambda. Autograd then frees them after the pass, and throws if one was changed in place.
  SavedList saved;
  /// Says for each input whether its gradient is needed.
  std::vector<bool> needs_input_grad;
};

/// The forward function of a `custom_op`. It returns the op's result.
using OpForward = std::function<Tensor(OpContext& context)>;
/// The backward function of a `custom_op`. It takes the gradient of the result, and returns one
/// gradient for each input, in that input's shape. An undefined gradient counts as zeros.
using OpBackward = std::function<std::vector<Tensor>(const OpContext& context, const Tensor& grad)>;

/// Runs `forward` under a `NoGradGuard`, and records its result as one op of `inputs` whose
/// gradients `backward` computes:
///
///     Tensor cube(const Tensor& x) {
///       return custom_op("cube", {x},
///           [&](OpContext& op) { op.saved = {x}; return x * x * x; },
///           [](const OpContext& op, const Tensor& grad) {
///             return std::vector{3 * square(op.saved[0]) * grad};
///           });
///     }
///
/// `name` appears in error messages. Throws if `forward` returns an undefined tensor, or computes
/// its result from a tensor that requires a gradient and is not among `inputs`; `detach()` one that
/// should get no gradient. The backward pass throws if `backward` returns the wrong number of
/// gradients, or one of the wrong shape.
///
/// The op has higher derivatives if it saves only its inputs, its result and tensors that are not
/// floating-point, and if `backward` is made of tensor ops and other custom ops. Otherwise an
/// attempt to take one throws.
Tensor custom_op(const std::string& name, const std::vector<Tensor>& inputs,
                 const OpForward& forward, OpBackward backward);

/// Options for `gradcheck` and `gradgradcheck`. A derivative passes if it is within `atol + rtol *
/// abs(estimate)` of the numerical estimate.
struct GradcheckOptions {
  double eps = 1e-6;            ///< How far each input element is moved in each direction.
  double atol = 1e-5;           ///< The absolute tolerance.
  double rtol = 1e-3;           ///< The tolerance relative to the numerical estimate.
  bool raise_exception = true;  ///< If false, a mismatch returns false instead of throwing.
};

/// Checks the gradients of `function` at `inputs` against central finite differences, and returns
/// true if they all agree. It checks the inputs that require a gradient, and works on copies, so
/// the inputs and their gradients do not change.
///
/// Throws on a mismatch, if no input requires a gradient, if one that does is not float64, or if a
/// `NoGradGuard` is active.
bool gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
               const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

/// Does what `gradcheck` does for the gradients of `function`, and so checks its second
/// derivatives. It checks them with respect to the output's gradient too, which counts as the last
/// input.
bool gradgradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                   const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

}  // namespace lockstep
