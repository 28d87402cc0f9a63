// `autograd::grad` is a backward pass over a part of the graph, whose policy keeps some gradients.

#include <unordered_map>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/grad.hpp>
#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::autograd {

using namespace detail;

namespace {

constexpr const char* kGrad = "autograd::grad";

struct GradientCollector final : BackwardPolicy {
  bool filter(const Node& node, Tensor& grad) override {
    if (const auto found = gradients.find(&node); found != gradients.end()) found->second = grad;
    return true;
  }

  /// It has an entry for each input's node, which is undefined until the pass reaches that.
  std::unordered_map<const Node*, Tensor> gradients;
};

/// Returns the nodes that lie on a path from `root` to one of the inputs, with both ends.
std::unordered_set<const Node*> nodes_between(const Node* root, const GradientCollector& inputs) {
  std::unordered_set<const Node*> between;
  std::unordered_set<const Node*> seen{root};
  // This is a depth-first search. Each entry is a node, and the next of its inputs to look at.
  for (std::vector<std::pair<const Node*, std::size_t>> stack{{root, 0}}; !stack.empty();) {
    const Node* node = stack.back().first;
    if (const std::size_t next = stack.back().second++; next < node->inputs.size()) {
      const Node* input = node->inputs[next].get();
      if (input != nullptr && seen.insert(input).second) stack.emplace_back(input, 0);
      continue;
    }
    stack.pop_back();
    const auto is_between = [&](const auto& input) { return between.contains(input.get()); };
    if (inputs.gradients.contains(node) || std::ranges::any_of(node->inputs, is_between))
      between.insert(node);
  }
  return between;
}

/// The derivative of a mean is divided by the number of rows, which differs between one
/// rank and several. No weight of the final loss could undo that.
void refuse_mean_of_part(const Tensor& output) {
  const LossTerms* loss = terms_of(output);
  const BatchFrame frame = current_batch();
  const bool is_part = (frame.batch && frame.batch->replicas > 1) ||
                       (frame.rows && frame.rows->length < frame.rows->whole);
  const auto is_mean = [](const LossTerm& term) {
    return term.reduction != nullptr && is_share_of_batch(term.rows) &&
           (!term.is_sum() || term.has_data_divisor());
  };
  if (loss == nullptr || !is_part || std::ranges::none_of(loss->terms, is_mean)) return;
  fail(
      "[{}] the output is a mean over a part of the batch, so its derivative would "
      "depend on the number of ranks and micro-batches; differentiate the sum, and divide by the "
      "rows of the global batch",
      kGrad);
}

/// Returns a tensor with the elements and the history of `x`, but none of its marks.
Tensor unmarked(const Tensor& x) {
  Tensor result = wrap(array_of(kGrad, x));
  if (needs_grad(&x)) {
    attach_node(kGrad, result, std::array{&x}, {}).backward = [](BackwardStep& step) {
      step.give(0, step.grad());
    };
  }
  return result;
}

Tensor seed_for(const Tensor& output, const Tensor& given) {
  if (!given.defined() && output.numel() != 1) {
    fail(
        "[{}] the output's shape {} is not one element; reduce it with sum(), or give a "
        "grad_output",
        kGrad, output.shape());
  }
  if (!given.defined()) return ones(output.shape(), {output.dtype(), output.device()});
  if (given.shape() != output.shape()) {
    fail("[{}] grad_output has shape {}, but the output has shape {}", kGrad, given.shape(),
         output.shape());
  }
  return unmarked(given.to(output.device(), output.dtype()));
}

/// A gradient has one element for each of its input's. So it has the same rows of the batch, and is
/// split over the ranks in the same way.
Tensor gradient_for(const Tensor& input, const Tensor& gradient) {
  // The program may write to the result, so it must not share its elements.
  const bool is_own = TensorAccess::impl(gradient).use_count() == 1 &&
                      array_of(kGrad, gradient).owns_storage_alone();
  const Tensor result = unmarked(is_own ? gradient : gradient.clone());
  inherit_rows(result, &input);
  keep_dim_marks(result, &input);
  return with_placement(result, placement_of(input));
}

}  // namespace

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  if (inputs.empty()) fail("[{}] the list of inputs is empty", kGrad);
  const auto node_for = [](const Tensor& tensor) { return node_of(impl_of(kGrad, tensor)).get(); };
  const auto collector = std::make_shared<GradientCollector>();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (node_for(inputs[i]) == nullptr || !inputs[i].requires_grad()) {
      fail(
          "[{}] input {} does not require a gradient; call requires_grad_() on it before you "
          "compute the output",
          kGrad, i);
    }
    collector->gradients.try_emplace(node_for(inputs[i]));
    if (options.create_graph || is_share_of_batch(rows_of(&inputs[i]))) refuse_mean_of_part(output);
  }
  std::unordered_set<const Node*> nodes;
  if (node_for(output) != nullptr) nodes = nodes_between(node_for(output), *collector);
  for (std::size_t i = 0; i < inputs.size() && !options.allow_unused; ++i) {
    if (nodes.contains(node_for(inputs[i]))) continue;
    fail(
        "[{}] the output was not computed from input {} by recorded ops; look for a NoGradGuard, a "
        "detach() or an earlier grad without create_graph, or give {{.allow_unused = true}} if the "
        "gradient is meant to be 0",
        kGrad, i);
  }

  const EnableGradGuard recording;
  std::optional<NoGradGuard> no_grad;
  if (!options.create_graph) no_grad.emplace();
  Tensor seed = seed_for(output, options.grad_output);
  if (!nodes.empty()) {
    run_backward(output, std::move(seed),
                 {.retain_graph = options.retain_graph.value_or(options.create_graph),
                  .create_graph = options.create_graph,
                  .policy = collector,
                  .only = &nodes});
  }
  std::vector<Tensor> gradients;
  for (const Tensor& input : inputs) {
    const Tensor& found = collector->gradients.at(node_for(input));
    gradients.push_back(found.defined() ? gradient_for(input, found) : Tensor());
  }
  return gradients;
}

}  // namespace lockstep::autograd
