#pragma once

// The forward of a custom op is not recorded, and its backward gives gradients only to its inputs.
// So if the forward also uses a weight that is not an input, that weight silently gets no gradient.

#include <map>
#include <set>
#include <span>

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Follows the ops that this thread runs while the check exists, to find the tensors whose gradient
/// the op's inputs do not account for. Make it just inside the op's `NoGradGuard`. It ignores what
/// runs under a further guard, since that is meant to give no gradients.
class InputCheck : NonCopyable {
 public:
  explicit InputCheck(const std::vector<Tensor>& inputs);
  ~InputCheck();

  /// Tells this thread's check, if it has one, that an unrecorded op computed `result` from
  /// `operands`. A null operand stands for a plain number.
  static void follow(std::span<const Tensor* const> operands, const Tensor& result);

  /// Throws if `result` depends on a leaf that requires a gradient, other than through the inputs.
  void require_complete(const char* op, const Tensor& result) const;

  /// Returns whether a tensor that was computed from an input with a gradient is still alive, apart
  /// from `result`. Backward may then read it, although it has no history.
  bool has_kept_intermediate(const Tensor& result) const;

 private:
  /// Returns such a leaf of `tensor`, or null if it has none.
  std::shared_ptr<Node> missed_leaf(const Tensor& tensor) const;

  const std::vector<Tensor>& inputs_;
  InputCheck* outer_;
  int guards_ = no_grad_guards();
  /// The missed leaf of each tensor that was computed from one. A view is listed under its base.
  std::map<std::weak_ptr<TensorImpl>, std::shared_ptr<Node>, std::owner_less<>> missed_;
  /// The memory of the tensors that were computed from an input with a gradient.
  std::set<std::weak_ptr<Storage>, std::owner_less<>> derived_;
};

}  // namespace lockstep::detail
