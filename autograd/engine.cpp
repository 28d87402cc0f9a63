// The autograd engine, which does reverse-mode differentiation in two loops. The first loop counts
// how many gradients each node will receive. The second runs each node once it has them all.
//
// The engine tells a leaf's observer about a pass at three points. DistributedDataParallel is built
// on these, and the engine itself knows nothing of ranks:
//
//   count dependencies      run the nodes, from the loss down            end of the pass
//   ------|-------------------------|------------|------------|-----------------|------->
//    on_expected                on_ready     on_ready     on_ready     at_end_of_backward
//    for each leaf that         for each leaf, as soon as its          callbacks
//    the pass will reach        gradient is complete

#include <array>
#include <list>
#include <unordered_map>
#include <utility>

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/exposed_memory.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/autograd/step_count.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>

namespace lockstep {
namespace detail {
namespace {

/// Throws if a value that the node saved has been freed or changed.
void require_saved_values(const Node& node) {
  if (node.saved_were_freed) {
    fail(
        "[backward] an earlier backward freed the values that {} saved; run the forward again, or "
        "give the first backward {{.retain_graph = true}}",
        node.op);
  }
  for (const SavedTensor& saved : node.saved) {
    if (saved.source == SavedTensor::kForCreateGraph && !is_grad_enabled()) continue;
    if (saved.array.defined() && saved.array.storage().version() != saved.version) {
      fail(
          "[backward] {} saved a tensor of shape {}, which {} then changed in place; change a "
          "clone(), or change it after backward",
          node.op, saved.array.shape(), saved.array.storage().last_writer());
    }
  }
}

/// Runs the user's hooks on a gradient. Each may replace it.
void run_hooks(const Hooks& hooks, Tensor& gradient) {
  // A hook may write to the gradient, so it must not be one that another node shares.
  if (!is_sole_owner(gradient)) gradient = gradient.clone();
  for (const auto& hook : Hooks(hooks)) {  // The list is copied because a hook may add hooks.
    const Tensor replacement = hook->removed ? Tensor() : hook->call(gradient);
    if (!replacement.defined()) continue;
    if (replacement.shape() != gradient.shape()) {
      fail("[backward] a hook returned shape {} for a gradient of shape {}", replacement.shape(),
           gradient.shape());
    }
    gradient = replacement.to(gradient.device(), gradient.dtype());
    protect_from_pointers(gradient);
  }
}

/// Adds `gradient` to the leaf's `grad`. A first gradient goes to the leaf's `destination`, if its
/// observer has chosen one, such as a part of a bucket.
void accumulate(Leaf& leaf, Tensor gradient) {
  const Array& values = array_of("backward", gradient);
  if (leaf.grad.defined()) {
    const Array& total = array_of("backward", leaf.grad);
    kernels::update<functors::Add>(total, values);
    total.storage().bump_version("backward");
  } else if (leaf.destination.defined()) {
    kernels::copy(values, leaf.destination);  // This does nothing if the op has put it there.
    leaf.destination.storage().bump_version("backward");
    leaf.grad = wrap(leaf.destination);
  } else {
    leaf.grad = is_sole_owner(gradient) ? std::move(gradient) : wrap(kernels::clone(values));
  }
  for (const auto& hook : Hooks(leaf.post_accumulate_hooks)) {
    if (!hook->removed) hook->call({});
  }
}

class BackwardPass {
 public:
  explicit BackwardPass(PassOptions options)
      : options_(std::move(options)), outer_(std::exchange(running, this)) {}
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;
  ~BackwardPass() { running = outer_; }

  void run(const Tensor& root, Tensor seed) {
    root_ = node_of(impl_of("backward", root));
    NodeState& first = add_dependency(root_);
    first.gradient = std::move(seed);
    for (const Leaf* leaf : count_dependencies(first)) {
      if (leaf->observer != nullptr) leaf->observer->on_expected({root, first.gradient, options_});
    }
    for (ready_.push_back(&first); !ready_.empty() || !postponed_.empty();) {
      if (ready_.empty()) {
        finish_oldest_rule();
        continue;
      }
      NodeState& next = *ready_.back();
      ready_.pop_back();
      run_node(next);
    }
    while (!at_end.empty()) {  // A callback may add callbacks.
      for (const auto& callback : std::exchange(at_end, {})) callback();
    }
  }

  void postpone(std::function<void(BackwardStep&)> rest, std::int64_t most_bytes) {
    const std::int64_t bytes = array_of("backward", in_rule_->gradient).bytes();
    postponed_bytes_ += bytes;
    while (!postponed_.empty() && postponed_bytes_ > most_bytes) finish_oldest_rule();
    postponed_.push_back({std::exchange(in_rule_, nullptr), std::move(rest), bytes});
  }

  const PassOptions& options() const { return options_; }

  /// The calling thread's innermost pass. A hook may start a pass inside another.
  static inline thread_local BackwardPass* running = nullptr;
  std::vector<std::function<void()>> at_end;
  std::vector<std::function<void()>> on_failure;

 private:
  struct PostponedRule {
    NodeState* state;
    std::function<void(BackwardStep&)> rest;
    std::int64_t bytes;
  };

  NodeState& add_dependency(const std::shared_ptr<Node>& node) {
    NodeState& state = states_.try_emplace(node.get(), node, &arena_).first->second;
    ++state.dependencies;
    return state;
  }

  /// Walks the graph from `root`, and returns the leaves that it reaches. It checks the saved
  /// values on the way, so that such an error comes before any gradient has changed.
  std::pmr::vector<const Leaf*> count_dependencies(NodeState& root) {
    std::pmr::vector<const Leaf*> leaves(&arena_);
    for (std::pmr::vector<NodeState*> stack(1, &root, &arena_); !stack.empty();) {
      NodeState& state = *stack.back();
      stack.pop_back();
      const Node& node = *state.node;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (!node.inputs[i] || !node.inputs[i]->requires_grad()) continue;
        if (options_.only != nullptr && !options_.only->contains(node.inputs[i].get())) continue;
        state.inputs[i] = &add_dependency(node.inputs[i]);
        if (state.inputs[i]->dependencies == 1) stack.push_back(state.inputs[i]);
      }
      if (stops_at(state)) continue;
      require_saved_values(node);
      if (node.leaf) leaves.push_back(node.leaf.get());
    }
    return leaves;
  }

  /// Returns whether a pass of `autograd::grad` has nothing left to do beyond this node.
  bool stops_at(const NodeState& state) const {
    return options_.only != nullptr && std::ranges::none_of(state.inputs, std::identity());
  }

  /// Runs a node whose gradient is complete.
  void run_node(NodeState& state) {
    Node& node = *state.node;
    if (!node.hooks.empty()) run_hooks(node.hooks, state.gradient);
    // A policy may replace the gradient, or return false so that a leaf does not accumulate it.
    const bool keep = options_.policy == nullptr || options_.policy->filter(node, state.gradient);
    if (stops_at(state)) return;
    if (node.leaf) {
      if (Tensor gradient = std::move(state.gradient); keep)
        accumulate(*node.leaf, std::move(gradient));
      if (node.leaf->observer != nullptr) node.leaf->observer->on_ready();
      return;
    }

    require_saved_values(node);  // This is checked again because a hook may have changed one.
    BackwardStep step(state);
    in_rule_ = &state;
    node.backward(step);
    if (in_rule_ != nullptr) finish_node(state);
  }

  void finish_oldest_rule() {
    const PostponedRule rule = std::move(postponed_.front());
    postponed_.pop_front();
    postponed_bytes_ -= rule.bytes;
    BackwardStep step(*rule.state);
    rule.rest(step);
    finish_node(*rule.state);
  }

  /// Frees what the node's rule has used, and queues the inputs that have become complete.
  void finish_node(NodeState& state) {
    Node& node = *state.node;
    state.gradient = {};
    if (!options_.retain_graph && !node.saved.empty()) {
      node.saved = Node::List<SavedTensor>();
      node.saved_were_freed = true;
    }

    // Leaves go on the stack last, so that they run next and their observers hear of them early.
    for (const bool leaves : {false, true}) {
      for (NodeState* input : state.inputs) {
        if (input == nullptr || (input->node->leaf != nullptr) != leaves) continue;
        if (++input->received == input->dependencies) ready_.push_back(input);
      }
    }
  }

  PassOptions options_;
  BackwardPass* outer_;
  std::shared_ptr<Node> root_;  ///< Keeps the graph alive, even if a hook drops the root tensor.
  // The containers below allocate from this buffer first, so a small graph needs no heap memory.
  std::array<std::byte, 8192> buffer_;
  std::pmr::monotonic_buffer_resource arena_{buffer_.data(), buffer_.size()};
  std::pmr::unordered_map<const Node*, NodeState> states_{&arena_};
  std::pmr::vector<NodeState*> ready_{&arena_};  ///< The nodes whose gradients are complete.
  NodeState* in_rule_ = nullptr;  ///< The node whose rule is running, unless that is postponed.
  std::list<PostponedRule> postponed_;
  std::int64_t postponed_bytes_ = 0;
};

}  // namespace

std::int64_t& step_count() {
  thread_local std::int64_t count = 0;
  return count;
}

void run_backward(const Tensor& root, Tensor seed, const PassOptions& options) {
  const TraceScope traced("backward");
  require_whole_loss(root);
  ++step_count();
  const EnableGradGuard recording;
  std::optional<NoGradGuard> no_grad;
  if (!options.create_graph) no_grad.emplace();
  const AutocastGuard no_autocast(false);
  BackwardPass pass(options);
  try {
    pass.run(root, std::move(seed));
  } catch (...) {
    for (const auto& callback : pass.on_failure) callback();
    throw;
  }
}

void on_failed_backward(std::function<void()> callback) {
  BackwardPass::running->on_failure.push_back(std::move(callback));
}

bool is_backward_running() { return BackwardPass::running != nullptr; }

bool is_grad_call_running() {
  return is_backward_running() && BackwardPass::running->options().only != nullptr;
}

void postpone_rule(std::function<void(BackwardStep&)> rest, std::int64_t most_bytes) {
  BackwardPass::running->postpone(std::move(rest), most_bytes);
}

}  // namespace detail

void at_end_of_backward(std::function<void()> callback) {
  if (detail::BackwardPass::running == nullptr) {
    detail::fail("[at_end_of_backward] no backward pass is running; call it from a gradient hook");
  }
  detail::BackwardPass::running->at_end.push_back(std::move(callback));
}

}  // namespace lockstep
