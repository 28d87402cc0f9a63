#include <algorithm>
#include <bit>
#include <unordered_set>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>
#include <lockstep/distributed/ddp/unregistered_members.hpp>
#include <lockstep/nn/live_modules.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::detail {

bool is_in_optimizer(const Tensor& parameter) {
  const Leaf* leaf = &leaf_of(kDdp, parameter);
  return std::ranges::any_of(optimizers_of_this_thread(),
                             [&](const auto& state) { return state->leaves.contains(leaf); });
}

UnregisteredMembers::UnregisteredMembers(const nn::Module& module)
    : registered_(module.parameters()) {
  for (const auto& [name, tensor] : unregistered_parameters(module)) add(name, tensor);
}

void UnregisteredMembers::add(const std::string& name, const Tensor& tensor) {
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(tensor);
  if (std::ranges::none_of(members_, [&](const Member& m) { return m.tensor.lock() == impl; }))
    members_.push_back({name, impl, TensorVersion(tensor.grad())});
}

void UnregisteredMembers::watch_forward(const Tensor& output, std::span<const Tensor> inputs) {
  if (!needs_grad(&output) || !std::has_single_bit(++forwards_)) return;
  std::unordered_set<const Node*> seen{nullptr};
  for (const Tensor& input : inputs) {
    if (input.defined()) seen.insert(node_of(impl_of(kDdp, input)).get());
  }
  for (std::vector<const Node*> stack{node_of(impl_of(kDdp, output)).get()}; !stack.empty();) {
    const Node* node = stack.back();
    stack.pop_back();
    if (!seen.insert(node).second) continue;
    for (const auto& input : node->inputs) stack.push_back(input.get());
    if (!node->leaf || node->leaf->observer != nullptr) continue;
    if (auto impl = node->leaf->tensor.lock()) {
      add(message("a tensor of shape {} that the forward uses", node->shape),
          TensorAccess::handle(std::move(impl)));
    }
  }
}

Tensor DataParallelBase::watch_forward(Tensor output, std::span<const Tensor> inputs) const {
  replicas_->unregistered_members.watch_forward(output, inputs);
  return output;
}

std::uint64_t UnregisteredMembers::model_version() const {
  std::uint64_t sum = 0;
  for (const Tensor& parameter : registered_) sum += array_of(kDdp, parameter).storage().version();
  return sum;
}

void UnregisteredMembers::require_trained() {
  for (Member& member : members_) {
    const Tensor tensor = TensorAccess::handle(member.tensor.lock());
    if (!tensor.defined() || !tensor.requires_grad()) continue;
    const Leaf& leaf = leaf_of(kDdp, tensor);
    if (leaf.observer != nullptr || leaf.is_local) continue;
    if (!member.before_step && leaf.grad.defined() && !member.old_gradient.matches(leaf.grad))
      member.before_step.emplace(TensorVersion(tensor), model_version());
    if (!member.before_step || !member.before_step->first.matches(tensor) ||
        member.before_step->second == model_version() || is_in_optimizer(tensor))
      continue;
    fail(
        "[{}] {} gets gradients, but is neither trained nor saved; register it with add_module or "
        "add_parameter, or freeze it with requires_grad_(false)",
        kDdp, member.name);
  }
}

}  // namespace lockstep::detail
