#include <lockstep/optim/adam.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::optim {

using namespace detail;

namespace {

/// Validates the options and returns their learning rate, which `Optimizer` validates itself.
double checked_lr(const AdamOptions& options) {
  require_non_negative("Adam", "eps", options.eps);
  require_non_negative("Adam", "weight_decay", options.weight_decay);
  for (const double beta : options.betas) {
    if (!(beta >= 0 && beta < 1)) fail("[Adam] a beta is {}; it must lie in [0, 1)", beta);
  }
  return options.lr;
}

}  // namespace

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(parameters, checked_lr(options)) {
  configure_last_group(options);
}

void Adam::add_param_group(const std::vector<Tensor>& parameters, const GroupOptions& options) {
  const AdamOptions& first = options_.front();
  const AdamOptions all{options.lr.value_or(first.lr), options.betas.given.value_or(first.betas),
                        options.eps.value_or(first.eps),
                        options.weight_decay.value_or(first.weight_decay),
                        options.decoupled_weight_decay.value_or(first.decoupled_weight_decay)};
  add_group(parameters, checked_lr(all));
  configure_last_group(all);
}

void Adam::configure_last_group(const AdamOptions& options) {
  options_.push_back(options);
  OptimizerAccess::state(*this)->groups.back().average_names = {"exp_avg", "exp_avg_sq"};
}

void Adam::step() {
  step_in_batches("Adam::step", *this, [this](const StepSettings& now) -> StepRule {
    const AdamOptions& options = options_[now.group];
    const auto [beta1, beta2] = options.betas;
    const bool decoupled = options.decoupled_weight_decay;
    return DynamicArg{AdamRule{.step_size = now.lr / (1 - std::pow(beta1, now.step)),
                               .bias_correction2_sqrt = std::sqrt(1 - std::pow(beta2, now.step)),
                               .beta1 = beta1,
                               .beta2 = beta2,
                               .eps = options.eps,
                               .weight_decay = decoupled ? 0 : options.weight_decay,
                               .decay_factor = decoupled ? 1 - now.lr * options.weight_decay : 1}};
  });
}

}  // namespace lockstep::optim
