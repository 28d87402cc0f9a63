// Reverse-mode differentiation, in two loops and with no recursion. The first counts how many
// gradients each node will receive. The second runs a node once it has them all.

#include <memory_resource>
#include <unordered_map>
#include <utility>

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/engine.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>

namespace lockstep {
namespace detail {
namespace {

void require_saved_values(const Node& node) {
  if (node.saved_were_freed) {
    fail(
        "[backward] an earlier backward freed the values that {} saved; run the forward again, or "
        "give the first backward {{.retain_graph = true}}",
        node.op);
  }
  for (const auto& [array, version] : node.saved) {
    if (array.defined() && array.storage().version() != version) {
      fail(
          "[backward] {} saved a tensor of shape {}, which {} then changed in place; change a "
          "clone(), or change it after backward",
          node.op, array.shape(), array.storage().last_writer());
    }
  }
}

Array run_hooks(const Hooks& hooks, Array gradient) {
  // A hook may write to its argument, which other branches of the graph can share.
  if (!gradient.owns_storage_alone()) gradient = kernels::clone(gradient);
  for (const auto& hook : Hooks(hooks)) {  // A copy, since a hook may add hooks.
    const Tensor replacement = hook->removed ? Tensor() : hook->call(wrap(gradient));
    if (!replacement.defined()) continue;
    if (replacement.shape() != gradient.shape()) {
      fail("[backward] a hook returned shape {} for a gradient of shape {}", replacement.shape(),
           gradient.shape());
    }
    gradient = kernels::to(array_of("backward", replacement), gradient.dtype(), gradient.device());
  }
  return gradient;
}

void accumulate(Leaf& leaf, const Array& gradient) {
  if (leaf.grad.defined()) {
    const Array& total = array_of("backward", leaf.grad);
    kernels::update<functors::Add>(total, gradient);
    total.storage().note_write("backward");
  } else if (leaf.destination.defined()) {
    kernels::copy(gradient, leaf.destination);
    leaf.destination.storage().note_write("backward");
    leaf.grad = wrap(leaf.destination);
  } else {
    leaf.grad = wrap(gradient.owns_storage_alone() ? gradient : kernels::clone(gradient));
  }
  for (const auto& hook : Hooks(leaf.post_accumulate_hooks)) {
    if (!hook->removed) hook->call({});
  }
}

class Pass final : public BackwardStep {
 public:
  explicit Pass(const PassOptions& options) : options(options), outer_(running) { running = this; }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { running = outer_; }

  void run(Node& root, Array seed) {
    for (const Leaf* leaf : count_senders(root)) {
      if (leaf->on_expected) leaf->on_expected();
    }
    Inbox& first = inboxes_.at(&root);
    first.gradient = std::move(seed);
    ready_.push_back(&first);
    while (!ready_.empty()) {
      current_ = ready_.back();
      ready_.pop_back();
      visit(*current_->node);
    }
    // A callback may add callbacks.
    while (!at_end.empty()) {
      for (const auto& callback : std::exchange(at_end, {})) callback();
    }
  }

  const Array& grad() const override { return gradient_; }
  const Array& saved(std::size_t index) const override {
    static const Array kNothing;
    const std::vector<Saved>& saved = current_->node->saved;
    return saved.empty() ? kNothing : saved[index].array;
  }
  const Shape& input_shape(std::size_t input) const override {
    return current_->node->inputs[input]->shape;
  }
  bool wants(std::size_t input) const override { return current_->inputs[input] != nullptr; }

  Array destination(std::size_t input) override {
    if (!wants(input)) return {};
    const Node& target = *current_->node->inputs[input];
    if (!target.leaf || !target.leaf->destination.defined()) return {};
    const Array& memory = target.leaf->destination;
    const bool still_read = std::ranges::any_of(
        current_->node->saved, [&](const Saved& saved) { return saved.array.may_overlap(memory); });
    const bool whole_gradient =
        current_->inputs[input]->senders == 1 && !target.leaf->grad.defined();
    return whole_gradient && !still_read ? memory : Array{};
  }

  void give(std::size_t input, Array gradient) override {
    if (!wants(input)) return;  // It was frozen after the forward.
    const Node& target = *current_->node->inputs[input];
    if (gradient.shape() != target.shape)
      gradient = kernels::sum_to(gradient, target.shape, destination(input));
    if (gradient.dtype() != target.dtype || gradient.device() != target.device)
      gradient = kernels::to(gradient, target.dtype, target.device);
    Array& total = current_->inputs[input]->gradient;
    if (!total.defined()) {
      total = std::move(gradient);
      return;
    }
    const Array sum = total.owns_storage_alone() ? total : Array::empty_like(total);
    kernels::map({functors::Add{}}, sum.dtype(), {total, gradient}, sum);
    total = sum;
  }

  const Array& running_total(std::size_t input) override {
    const Node& target = *current_->node->inputs[input];
    Array& total = current_->inputs[input]->gradient;
    if (!total.defined()) total = kernels::full(target.shape, 0, target.dtype, target.device);
    if (!total.owns_storage_alone()) total = kernels::clone(total);
    return total;
  }

  static inline thread_local Pass* running = nullptr;
  PassOptions options;
  std::vector<std::function<void()>> at_end;
  std::vector<std::function<void()>> on_failure;

 private:
  /// What this pass knows of a node. It is not kept in the node, which other passes may share.
  struct Inbox {
    Inbox(Node* node, std::pmr::memory_resource* arena)
        : node(node), inputs(node->inputs.size(), arena) {}

    Node* node;
    std::pmr::vector<Inbox*> inputs;  ///< Null where no gradient is wanted.
    int senders = 0;
    int received = 0;
    bool behind_collective = false;  ///< Its gradient may hold other ranks' terms.
    Array gradient;
  };

  Inbox& add_sender_to(Node& node) {
    Inbox& inbox = inboxes_.try_emplace(&node, &node, &arena_).first->second;
    ++inbox.senders;
    return inbox;
  }

  /// Returns the leaves that it reaches. Stale saved values are found here, before any gradient
  /// has changed.
  std::pmr::vector<const Leaf*> count_senders(Node& root) {
    std::pmr::vector<const Leaf*> leaves(&arena_);
    for (std::pmr::vector<Inbox*> stack(1, &add_sender_to(root), &arena_); !stack.empty();) {
      Inbox& inbox = *stack.back();
      const Node& node = *inbox.node;
      stack.pop_back();
      require_saved_values(node);
      if (node.leaf) leaves.push_back(node.leaf.get());
      communicates_ = communicates_ || node.communicates;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const std::shared_ptr<Node>& input = node.inputs[i];
        if (!input || !input->requires_grad()) continue;
        inbox.inputs[i] = &add_sender_to(*input);
        if (inbox.inputs[i]->senders > 1) continue;
        stack.push_back(inbox.inputs[i]);
      }
    }
    return leaves;
  }

  /// The mean of no items may be NaN, which must not reach a weight or another rank. Behind a
  /// collective, though, even a rank without items passes on the gradients of the others.
  void silence_if_without_items(const Node& node) {
    if (communicates_ && options.count == 0.0) {
      gradient_ = kernels::full(node.shape, 0, node.dtype, node.device);
    } else if (options.has_items.defined() && (node.leaf || node.communicates)) {
      gradient_ = kernels::masked(options.has_items, gradient_);
    }
  }

  void visit(Node& node) {
    gradient_ = std::move(current_->gradient);
    if (!node.hooks.empty()) gradient_ = run_hooks(node.hooks, std::move(gradient_));
    if (!current_->behind_collective) silence_if_without_items(node);
    if (node.leaf) {
      if (!node.leaf->sits_out || current_->behind_collective) accumulate(*node.leaf, gradient_);
      if (node.leaf->on_ready) node.leaf->on_ready();
      return;
    }
    require_saved_values(node);  // Again, since a hook may have written to one.
    node.backward(*this);
    if (!options.retain_graph && !node.saved.empty()) {
      node.saved = std::vector<Saved>();
      node.saved_were_freed = true;
    }
    // Leaves go on the stack last and so run first: their all-reduce can start that much sooner.
    for (const bool leaves : {false, true}) {
      for (Inbox* inbox : current_->inputs) {
        if (inbox == nullptr || (inbox->node->leaf != nullptr) != leaves) continue;
        inbox->behind_collective |= current_->behind_collective || node.communicates;
        if (++inbox->received == inbox->senders) ready_.push_back(inbox);
      }
    }
  }

  Pass* outer_;
  // The bookkeeping is all freed at once, and that of a small graph never reaches the heap.
  std::array<std::byte, 8192> room_;
  std::pmr::monotonic_buffer_resource arena_{room_.data(), room_.size()};
  std::pmr::unordered_map<const Node*, Inbox> inboxes_{&arena_};
  std::pmr::vector<Inbox*> ready_{&arena_};
  bool communicates_ = false;
  Inbox* current_ = nullptr;  // Of the node that is running, whose gradient follows.
  Array gradient_;
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the copy keeps the graph alive under hooks.
void run_backward(std::shared_ptr<Node> root, Array seed, const PassOptions& options) {
  const TraceScope traced("backward");
  const NoGradGuard no_grad;
  const AutocastGuard no_autocast(false);
  Pass pass(options);
  try {
    pass.run(*root, std::move(seed));
  } catch (...) {
    for (const auto& callback : pass.on_failure) callback();
    throw;
  }
}

const PassOptions& running_pass() { return Pass::running->options; }

void on_failed_backward(std::function<void()> callback) {
  Pass::running->on_failure.push_back(std::move(callback));
}

}  // namespace detail

void at_end_of_backward(std::function<void()> callback) {
  if (detail::Pass::running == nullptr) {
    detail::fail("[at_end_of_backward] no backward pass is running; call it from a gradient hook");
  }
  detail::Pass::running->at_end.push_back(std::move(callback));
}

}  // namespace lockstep
