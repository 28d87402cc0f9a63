#include <lockstep/optim/optimizer_state.hpp>
#include <lockstep/optim/sgd.hpp>

namespace lockstep::optim {

using namespace detail;

namespace {

/// Validates the options and returns their learning rate, which `Optimizer` validates itself.
double checked_lr(const SGDOptions& options) {
  require_non_negative("SGD", "momentum", options.momentum);
  require_non_negative("SGD", "dampening", options.dampening);
  require_non_negative("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("[SGD] nesterov needs a momentum above 0 and no dampening, not {} and {}",
         options.momentum, options.dampening);
  }
  return options.lr;
}

}  // namespace

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options)
    : Optimizer(parameters, checked_lr(options)) {
  configure_last_group(options);
}

void SGD::add_param_group(const std::vector<Tensor>& parameters, const GroupOptions& options) {
  const SGDOptions& first = options_.front();
  const SGDOptions all{options.lr.value_or(first.lr), options.momentum.value_or(first.momentum),
                       options.dampening.value_or(first.dampening),
                       options.weight_decay.value_or(first.weight_decay),
                       options.nesterov.value_or(first.nesterov)};
  add_group(parameters, checked_lr(all));
  configure_last_group(all);
}

void SGD::configure_last_group(const SGDOptions& options) {
  options_.push_back(options);
  if (options.momentum != 0)
    OptimizerAccess::state(*this)->groups.back().average_names = {"momentum_buffer"};
}

void SGD::step() {
  step_in_batches("SGD::step", *this, [this](const StepSettings& now) -> StepRule {
    const SGDOptions& options = options_[now.group];
    const SgdRule plain{now.lr, options.weight_decay};
    if (options.momentum == 0) return DynamicArg{plain};
    return DynamicArg{MomentumRule{plain, options.momentum,
                                   now.step == 1 ? 1 : 1 - options.dampening,
                                   options.nesterov ? 1.0 : 0.0}};
  });
}

}  // namespace lockstep::optim
