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

Tensor record_fused_backward(const char* op, Array result,
                             std::initializer_list<const Tensor*> inputs) {
  return record(op, std::move(result), inputs, {}, [op](BackwardStep& /*step*/) {
    fail("[backward] the backward of {} cannot be differentiated again", op);
  });
}

Tensor BackwardStep::saved(std::size_t index) const {
  if (state_.node->saved.empty()) return {};
  const auto& [array, unpack, source, version] = state_.node->saved[index];
  if (!array.defined() && !unpack) return {};
  Tensor value = unpack ? wrap(unpack(array)) : wrap(array);
  if (source != SavedTensor::kConstant && is_grad_enabled()) {
    TensorAccess::impl(value)->node =
        source == SavedTensor::kResult ? state_.node : state_.node->inputs[source];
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
    total = is_sole_owner(total) ? total += gradient : total + gradient;
  }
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
