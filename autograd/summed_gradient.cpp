#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/autograd/tensor_version.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

struct SummedGradient {
  TensorVersion gradient;
  TensorVersion parameter;
};

namespace {

void refuse_sums(const char* op, const std::vector<Tensor>& parameters, bool only_if_stepped) {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Leaf& leaf = leaf_of(op, parameters[i]);
    if (!leaf.summed || leaf.is_local || !leaf.summed->gradient.matches(leaf.grad)) continue;
    if (only_if_stepped && leaf.summed->parameter.matches(parameters[i])) continue;
    fail(
        "[{}] parameter {}, of shape {}, is outside the wrapper, so backward(loss, count) gave it "
        "the gradient of this rank's sum; register it in the wrapped module with add_parameter or "
        "add_module, or sum its gradient over the ranks and divide it by the total count",
        op, i, parameters[i].shape());
  }
}

}  // namespace

void note_summed_gradient(const Node& node, double count) {
  Leaf* leaf = node.leaf.get();
  // A hook on the gradient may have divided it already.
  if (leaf->observer != nullptr || !node.hooks.empty()) return;
  // The sum over a job's only item is also its mean.
  if (count == 1 && thread_role().ranks == 1 && !leaf->grad.defined()) return;

  // This hook runs once. It goes first, because the user's hooks may be what divides the gradient.
  const auto hook = std::make_shared<Hook>();
  hook->call = [leaf, self = hook.get()](const Tensor& /*unused*/) {
    self->removed = true;
    leaf->summed = std::make_shared<SummedGradient>(SummedGradient{
        TensorVersion(leaf->grad), TensorVersion(TensorAccess::handle(leaf->tensor.lock()))});
    return Tensor();
  };
  std::erase_if(leaf->post_accumulate_hooks, [](const auto& known) { return known->removed; });
  leaf->post_accumulate_hooks.insert(leaf->post_accumulate_hooks.begin(), hook);
}

void require_divided(const char* op, const std::vector<Tensor>& parameters) {
  refuse_sums(op, parameters, false);
}

void require_divided_if_stepped(const char* op, const std::vector<Tensor>& parameters) {
  refuse_sums(op, parameters, true);
}

}  // namespace lockstep::detail
