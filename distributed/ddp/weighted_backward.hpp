#pragma once

#include <optional>
#include <unordered_set>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/distributed/ddp/reducer.hpp>
#include <lockstep/distributed/ddp/term_weights.hpp>

namespace lockstep::detail {

/// The policy of a backward pass that reaches a wrapped module. It gives this rank's loss its
/// weight among the ranks. The weight belongs to the pass and not to one wrapper, because a loss
/// may depend on the modules of several wrappers.
///
/// If this rank has no items, its loss and its gradients may be NaN. The policy keeps them from
/// reaching a parameter or another rank.
class WeightedBackward final : public BackwardPolicy, NonCopyable {
 public:
  /// Weighs the pass of `backward(loss, count)`, or of a plain `loss.backward()` if `count` is
  /// empty. `loss` may be undefined. Outside `no_sync`, this is a collective.
  WeightedBackward(const Tensor& loss, std::optional<Count> count, Reducer& reducer);
  ~WeightedBackward() override;

  /// Returns the policy of a pass that has reached the parameters of `reducer`. A plain
  /// `loss.backward()` has none yet, so it gets one here, together with its seed.
  static const WeightedBackward& join(const PassStart& pass, Reducer& reducer);
  /// Returns whether a wrapper will average the running pass's gradients over the ranks of `group`.
  static bool is_averaged_over(const dist::ProcessGroup& group);

  /// Returns the count that the reducer adds up. Without one, it divides by the number of ranks.
  const std::optional<Count>& count() const { return count_; }
  /// Returns the gradient from which the pass starts, which is this rank's weight.
  Tensor seed(const Tensor& loss) const;

  bool filter(const Node& node, Tensor& grad) override;

 private:
  struct Summary;

  void weigh_counted(const Tensor& loss, Reducer& reducer);
  void weigh_plain(const Tensor& loss, const Reducer& reducer);
  void exchange_divisors(const Count& own, const Summary& all, const dist::ProcessGroup& world);
  void find_nodes_after_collectives(const Tensor& loss);

  std::optional<Count> count_;
  Count weight_{1};
  TermWeights terms_;
  Tensor has_items_;  ///< Undefined if this rank is known to have items.
  /// The nodes whose gradient has come through a differentiable collective.
  std::unordered_set<const Node*> after_collective_;
  std::vector<const Reducer*> reducers_;  ///< Those of the wrappers that the pass reaches.
  WeightedBackward* outer_ = nullptr;
};

}  // namespace lockstep::detail
