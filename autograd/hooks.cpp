#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

HookHandle add_hook(Hooks& hooks, std::function<Tensor(const Tensor&)> call) {
  std::erase_if(hooks, [](const auto& hook) { return hook->removed; });
  hooks.push_back(std::make_shared<Hook>(Hook{std::move(call)}));
  return HookHandle(hooks.back());
}

void require_grad(const char* op, const Tensor& tensor) {
  if (!tensor.requires_grad()) {
    fail("[{}] this tensor does not require a gradient, so the hook would never run", op);
  }
}

}  // namespace

void HookHandle::remove() {
  if (const auto hook = hook_.lock()) hook->removed = true;
}

HookHandle Tensor::add_gradient_hook(std::function<Tensor(const Tensor&)> hook) const {
  require_grad("register_hook", *this);
  return add_hook(node_of(*impl_)->hooks, std::move(hook));
}

HookHandle Tensor::register_post_accumulate_grad_hook(
    std::function<void(const Tensor&)> hook) const {
  constexpr const char* kOp = "register_post_accumulate_grad_hook";
  require_grad(kOp, *this);
  // The tensor owns its hooks. So the hook holds it weakly, or neither would ever be freed.
  return add_hook(leaf_of(kOp, *this).post_accumulate_hooks,
                  [hook = std::move(hook), weak = std::weak_ptr(impl_)](const Tensor& /*unused*/) {
                    if (auto impl = weak.lock()) hook(TensorAccess::handle(std::move(impl)));
                    return Tensor();
                  });
}

}  // namespace lockstep
