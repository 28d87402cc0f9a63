#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

Node& attach_node(const char* op, const Tensor& result, std::span<const Tensor* const> inputs,
                  std::span<const ToSave> saved) {
  TensorImpl& impl = impl_of(op, result);
  impl.node = make_node(op, impl.data);
  Node& node = *impl.node;
  node.inputs.reserve(inputs.size());
  for (const Tensor* input : inputs) {
    node.inputs.push_back(needs_grad(input) ? node_of(impl_of(op, *input)) : nullptr);
    if (node.inputs.back() && node.inputs.back()->leaf) require_values(*input);
  }
  for (std::size_t i = 0; i < saved.size(); ++i) {
    if (saved[i].value == nullptr) continue;
    node.saved.resize(saved.size());  // A node that saves nothing allocates nothing.
    SavedTensorHooks::save(*saved[i].value, saved[i].source, node.saved[i]);
  }
  return node;
}

Tensor BackwardStep::saved(std::size_t index) const {
  if (state_.node->saved.empty()) return {};
  const SavedTensor& saved = state_.node->saved[index];
  if (!saved.array.defined() && !saved.unpack) return {};
  Tensor value = wrap(saved.value());
  if (is_grad_enabled() && (saved.source >= 0 || saved.source == SavedTensor::kResult)) {
    TensorAccess::impl(value)->node =
        saved.source == SavedTensor::kResult ? state_.node : state_.node->inputs[saved.source];
  }
  return value;
}

void BackwardStep::give(std::size_t input, Tensor gradient) {
  if (!wants(input)) return;  // The input was frozen after the forward.
  const Node& target = input_node(input);
  if (const Shape& shape = array_of("backward", gradient).shape(); shape != target.shape) {
    gradient = record_linear(
        "sum", gradient,
        [to = target.shape, out = destination(input)](const Array& x) {
          return kernels::sum_to(x, to, out);
        },
        [shape](const Array& x) { return x.expand(shape); });
  }
  if (gradient.dtype() != target.dtype || gradient.device() != target.device)
    gradient = gradient.to(target.device, target.dtype);
  // A view keeps its base alive, and then the memory could not be reused for the sum below.
  if (TensorAccess::impl(gradient)->base && !is_grad_enabled()) gradient = gradient.detach();

  Tensor& total = state_.inputs[input]->gradient;
  if (!total.defined()) {
    total = std::move(gradient);
  } else {
    total = is_sole_owner(total) && !needs_grad(&gradient) ? total += gradient : total + gradient;
  }
}

void BackwardStep::give_zeros(std::size_t input) {
  if (!wants(input)) return;
  const Node& target = input_node(input);
  give(input, wrap(kernels::full({}, 0, target.dtype, target.device).expand(target.shape)));
}

void BackwardStep::give_without_derivative(std::size_t input, Tensor gradient, const char* remedy) {
  if (!is_grad_enabled()) return give(input, std::move(gradient));
  // The gradient may depend on all of the op's inputs, which the op's own node leads to.
  const char* op = state_.node->op;
  const Tensor result = wrap(array_of(op, gradient));
  Node& node = attach_node(op, result, std::array{&grad()}, {});
  node.inputs.push_back(state_.node);
  node.backward = [op, remedy](BackwardStep& /*step*/) {
    fail("[backward] the backward of {} cannot be differentiated again; {}", op, remedy);
  };
  give(input, result);
}

Array BackwardStep::destination(std::size_t input) const {
  const Leaf* leaf = wants(input) ? input_node(input).leaf.get() : nullptr;
  if (leaf == nullptr || !leaf->destination.defined() || is_grad_enabled()) return {};
  // The memory may be written only if this rule gives the whole gradient, and does not read it.
  const bool is_whole = state_.inputs[input]->dependencies == 1 && !leaf->grad.defined();
  const bool is_read = std::ranges::any_of(state_.node->saved, [&](const SavedTensor& saved) {
    return saved.array.may_overlap(leaf->destination);
  });
  return is_whole && !is_read ? leaf->destination : Array{};
}

const Tensor& BackwardStep::running_total(std::size_t input) {
  const Node& target = input_node(input);
  Tensor& total = state_.inputs[input]->gradient;
  if (!total.defined()) total = zeros(target.shape, {target.dtype, target.device});
  if (!is_sole_owner(total)) total = total.clone();
  return total;
}

}  // namespace lockstep::detail
