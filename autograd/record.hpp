#pragma once

// How an op makes itself differentiable. It computes its result and calls `record` with its
// backward rule.
//
// A rule is written with tensor ops. In an ordinary backward pass those are not recorded. In a pass
// with `create_graph` they are, so the gradients that the rule gives can be differentiated again.

#include <algorithm>
#include <memory_resource>
#include <span>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/input_check.hpp>
#include <lockstep/autograd/placement.hpp>

namespace lockstep::detail {

/// What one backward pass knows about a node. It is kept outside the node, because several passes
/// may share that.
struct NodeState {
  NodeState(const std::shared_ptr<Node>& node, std::pmr::memory_resource* arena)
      : node(node), inputs(node->inputs.size(), arena) {}

  const std::shared_ptr<Node>& node;
  std::pmr::vector<NodeState*> inputs;  ///< An input that wants no gradient is null.
  int dependencies = 0;                 ///< How many gradients the node receives in this pass.
  int received = 0;
  Tensor gradient;  ///< The sum of the gradients that it has received.
};

/// The argument of a backward rule. The rule reads the gradient of the op's result and the saved
/// values, and gives a gradient to each input that wants one.
class BackwardStep {
 public:
  explicit BackwardStep(NodeState& state) : state_(state) {}

  /// Returns the gradient of the op's result.
  const Tensor& grad() const { return state_.gradient; }
  /// Returns a saved value, or an undefined tensor if the op left that one out.
  Tensor saved(std::size_t index) const;
  const Shape& input_shape(std::size_t input) const { return input_node(input).shape; }
  /// Returns whether anything needs the gradient of that input. If not, the rule should skip it.
  bool wants(std::size_t input) const { return state_.inputs[input] != nullptr; }
  /// Adds to the gradient of that input. `gradient` may still have the shape that the input was
  /// broadcast to, or another dtype or device.
  void give(std::size_t input, Tensor gradient);
  /// Gives that input a gradient of 0.
  void give_zeros(std::size_t input);
  /// Does what `give` does, for a gradient that was not computed by recorded ops. A pass that tries
  /// to differentiate it throws an error that names the op, and ends with `remedy`.
  void give_without_derivative(std::size_t input, Tensor gradient, const char* remedy);

  /// Returns the memory where the gradient of that input will end up, such as its part of a
  /// gradient bucket. Computing it there saves a copy. The result is undefined if there is none.
  Array destination(std::size_t input) const;
  /// Returns the sum of what the input has been given so far, or zeros, for the rule to add to in
  /// place. That is cheaper than `give` for a gradient that is 0 almost everywhere.
  const Tensor& running_total(std::size_t input);

 private:
  const Node& input_node(std::size_t input) const { return *state_.node->inputs[input]; }

  NodeState& state_;
};

/// A value that an op asks `record` to save. An array alone is saved as a constant.
struct ToSave {
  ToSave(const Array& value, int source = SavedTensor::kConstant, bool needed = true)
      : value(needed && value.defined() ? &value : nullptr), source(source) {}

  const Array* value;  ///< Null if nothing is to be saved in this position.
  int source;
};

/// Saves the elements of one of the op's inputs, if `needed`. They must have the input's shape.
inline ToSave save_input(int input, const Array& value, bool needed = true) {
  return {value, input, needed};
}
/// Saves the op's result, if `needed`.
inline ToSave save_result(const Array& result, bool needed = true) {
  return {result, SavedTensor::kResult, needed};
}
/// Saves a constant that the rule reads only in a pass with `create_graph`. Other passes do not
/// mind if it has been changed.
inline ToSave save_for_create_graph(const Array& value) {
  return {value, SavedTensor::kForCreateGraph};
}

/// Gives `result` a node for `op`, which has no rule yet. Ops call `record` instead.
Node& attach_node(const char* op, const Tensor& result, std::span<const Tensor* const> inputs,
                  std::span<const ToSave> saved);

/// Returns an op's result as a tensor. If any input needs a gradient, it also records `backward` as
/// the op's rule. A null input stands for a plain number.
///
/// The rule must not capture tensors, but get them from `saved`. Only saved values are freed after
/// the pass, and checked for changes in place.
template <class Rule>
Tensor record(const char* op, Array result, std::span<const Tensor* const> inputs,
              std::span<const ToSave> saved, Rule&& backward) {
  const bool is_differentiable = is_floating_point(result.dtype());
  Tensor tensor = wrap(std::move(result));
  for (const Tensor* input : inputs) inherit_rows(tensor, input);
  if (!inputs.empty()) keep_dim_marks(tensor, inputs[0]);
  if (is_differentiable) InputCheck::follow(inputs, tensor);
  if (std::ranges::any_of(inputs, may_have_placement)) place_result(op, tensor, inputs);
  if (is_differentiable && std::ranges::any_of(inputs, needs_grad))
    attach_node(op, tensor, inputs, saved).backward = std::forward<Rule>(backward);
  return tensor;
}

template <class Rule>
Tensor record(const char* op, Array result, std::initializer_list<const Tensor*> inputs,
              std::initializer_list<ToSave> saved, Rule&& backward) {
  return record(op, std::move(result), std::span(inputs), std::span(saved),
                std::forward<Rule>(backward));
}

/// Applies and records `map`, a linear function from an array to an array. The backward of a linear
/// map is its `transpose`, and the backward of that is the map again.
template <class Map, class Transpose>
Tensor record_linear(const char* op, const Tensor& x, const Map& map, const Transpose& transpose,
                     bool communicates = false) {
  Tensor result = record(op, map(array_of(op, x)), {&x}, {}, [=](BackwardStep& step) {
    step.give(0, record_linear(op, step.grad(), transpose, map, communicates));
  });
  if (const auto& node = impl_of(op, result).node) node->communicates = communicates;
  if (communicates && rows_of(&result) == BatchRows::Moved) mark_rows(result, BatchRows::Mixed);
  if (communicates) place_communicated(op, result, x);
  return result;
}

}  // namespace lockstep::detail
