#pragma once

#include <unordered_set>

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Lets the caller of a backward pass see and change the gradient of every node.
class BackwardPolicy {
 public:
  /// Called when the node's gradient is complete and its hooks have run. It may replace `grad`.
  /// If it returns false for a leaf, the gradient is not added to the leaf's.
  virtual bool filter(const Node& node, Tensor& grad) = 0;

  virtual ~BackwardPolicy() = default;
};

struct PassOptions {
  bool retain_graph = false;      ///< Keeps the saved values, for another pass through the graph.
  bool create_graph = false;      ///< Records the ops of the backward rules themselves.
  bool has_default_seed = false;  ///< The seed is 1, because the program has given no gradient.
  std::shared_ptr<BackwardPolicy> policy = nullptr;
  /// If this is set, the pass visits only these nodes, and neither changes a leaf's gradient nor
  /// calls its observer. `autograd::grad` sets it, and collects the gradients with its policy.
  const std::unordered_set<const Node*>* only = nullptr;
};

/// A pass that has not run its first node yet. An observer may still change its seed and options.
struct PassStart {
  const Tensor& root;
  Tensor& seed;
  PassOptions& options;
};

/// Runs a backward pass from `root`, which must require a gradient. `seed` is the gradient of
/// `root`, and must have its shape, dtype and device.
void run_backward(const Tensor& root, Tensor seed, const PassOptions& options);

/// Has the running pass call `callback` if it ends in an exception. `callback` must not throw.
void on_failed_backward(std::function<void()> callback);

/// Returns whether the calling thread is inside a backward pass.
bool is_backward_running();

/// Returns whether the calling thread's innermost pass is that of `autograd::grad`.
bool is_grad_call_running();

/// Lets the running backward rule finish later, so that other nodes can run while work that it has
/// started goes on in the background. The rule gives no gradient itself, and `rest` gives them all.
///
/// The pass calls the `rest` of the oldest postponed rule when no node is ready, or when a newer
/// rule brings the size of the postponed rules' own gradients above its `most_bytes`.
void postpone_rule(std::function<void(BackwardStep&)> rest, std::int64_t most_bytes);

}  // namespace lockstep::detail
