#pragma once

#include <optional>
#include <unordered_set>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/distributed/ddp/reducer.hpp>

namespace lockstep::detail {

/// The policy of a pass that `backward(loss, count)` has started. The count belongs to the pass and
/// not to one wrapper, because a loss may depend on the modules of several wrappers.
///
/// If this rank has no items, its loss and its gradients may be NaN. The policy keeps them from
/// reaching a parameter or another rank.
class CountedBackward final : public BackwardPolicy {
 public:
  /// For a count that the host knows.
  CountedBackward(const Tensor& loss, double count);
  /// For a count that stays on the GPU. `has_items` is a bool tensor there.
  CountedBackward(const Tensor& loss, Tensor has_items);

  /// Returns the count of a pass. A pass with another policy, or with none, has no count.
  static std::optional<double> count_of(const BackwardPolicy* policy);

  bool filter(const Node& node, Tensor& grad) override;

 private:
  void find_nodes_after_collectives(const Tensor& loss);

  std::optional<double> count_;
  Tensor has_items_;  ///< Undefined if this rank is known to have items.
  /// The nodes whose gradient has come through a differentiable collective.
  std::unordered_set<const Node*> after_collective_;
};

/// Runs `backward(loss, count)` without reading the count from the GPU, which a step that is being
/// captured as a graph must not do. In any other step it does nothing, and returns false.
bool try_backward_with_count_on_gpu(const Tensor& loss, const Tensor& count,
                                    const Reducer& reducer);

}  // namespace lockstep::detail
