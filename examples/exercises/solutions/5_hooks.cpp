// The solution of exercise 5: gradient hooks

#include "exercise.hpp"

using namespace course;

/// While this object lives, each backward pass averages the gradients of `parameters` over the
/// ranks. It sends each gradient as soon as that is ready.
class HookedDdp {
 public:
  HookedDdp(const std::vector<Tensor>& parameters, const ProcessGroup& world) {
    for (const Tensor& parameter : parameters) {
      if (!parameter.requires_grad()) continue;
      // The hook keeps its own copy of the group, which is only a handle.
      hooks_.push_back(parameter.register_post_accumulate_grad_hook(
          [world](const Tensor& ready) { world.all_reduce(ready.grad(), ReduceOp::Avg); }));
    }
  }

  ~HookedDdp() {
    for (HookHandle& hook : hooks_) hook.remove();
  }

 private:
  std::vector<HookHandle> hooks_;
};

int main(int argc, char** argv) { return run_checks(checks::hooks<HookedDdp>(), argc, argv); }
