#include <algorithm>
#include <unordered_set>
#include <utility>

#include <lockstep/autograd/input_check.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

thread_local InputCheck* current_input_check = nullptr;

}  // namespace

InputCheck::InputCheck(const std::vector<Tensor>& inputs)
    : inputs_(inputs), outer_(std::exchange(current_input_check, this)) {}

InputCheck::~InputCheck() { current_input_check = outer_; }

void InputCheck::follow(std::span<const Tensor* const> operands, const Tensor& result) {
  InputCheck* check = current_input_check;
  if (check == nullptr || check->guards_ != no_grad_guards()) return;
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(result);
  for (const Tensor* operand : operands) {
    if (operand == nullptr || !operand->defined()) continue;
    if (auto leaf = check->missed_leaf(*operand))
      check->missed_.emplace(impl->base ? impl->base : impl, std::move(leaf));
    if (operand->requires_grad() ||
        check->derived_.contains(TensorAccess::impl(*operand)->data.shared_storage()))
      check->derived_.insert(impl->data.shared_storage());
  }
}

std::shared_ptr<Node> InputCheck::missed_leaf(const Tensor& tensor) const {
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(tensor);
  for (const auto& key : {impl, impl->base}) {
    if (const auto found = missed_.find(key); found != missed_.end()) return found->second;
  }
  if (!tensor.requires_grad()) return nullptr;
  // The tensor was made before the op. Walk back through its history, but not past an input.
  std::unordered_set<const Node*> seen{nullptr};
  for (const Tensor& input : inputs_) {
    if (input.defined()) seen.insert(node_of(*TensorAccess::impl(input)).get());
  }
  std::vector<std::shared_ptr<Node>> waiting{node_of(*impl)};
  while (!waiting.empty()) {
    std::shared_ptr<Node> node = std::move(waiting.back());
    waiting.pop_back();
    if (!seen.insert(node.get()).second) continue;
    if (node->leaf && node->requires_grad()) return node;
    waiting.insert(waiting.end(), node->inputs.begin(), node->inputs.end());
  }
  return nullptr;
}

bool InputCheck::has_kept_intermediate(const Tensor& result) const {
  return std::ranges::any_of(derived_, [&](const std::weak_ptr<Storage>& known) {
    const std::shared_ptr<Storage> memory = known.lock();
    const auto views_it = [&](const Tensor& tensor) {
      return tensor.defined() && &TensorAccess::impl(tensor)->data.storage() == memory.get();
    };
    return memory && !views_it(result) && std::ranges::none_of(inputs_, views_it);
  });
}

void InputCheck::require_complete(const char* op, const Tensor& result) const {
  if (const std::shared_ptr<Node> leaf = missed_leaf(result)) {
    fail(
        "[{}] forward uses a tensor that is not among the inputs, so a leaf of shape {} would miss "
        "its gradient; add the tensor to the inputs, or detach() it",
        op, leaf->shape);
  }
}

}  // namespace lockstep::detail
