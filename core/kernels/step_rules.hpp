#pragma once

// The optimizers' updates of one element, as PyTorch defines them, for every device.

#include <array>
#include <cfloat>
#include <cmath>
#include <variant>

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/dynamic_arg.hpp>

namespace lockstep::detail {

/// Where the gradient stays 0, as behind a dead ReLU, a running average decays into denormal
/// numbers and sticks there, and many CPUs are far slower on those. They become 0 instead.
template <class T>
LOCKSTEP_HOST_DEVICE T without_denormal(T value) {
  constexpr T kSmallestNormal = sizeof(T) == sizeof(float) ? FLT_MIN : T(DBL_MIN);
  return std::fabs(value) < kSmallestNormal ? T{0} : value;
}

/// Each rule has `kStates` running averages for an element, which start at 0.
struct SgdRule {
  static constexpr int kStates = 0;
  double lr, weight_decay;

  template <class T>
  LOCKSTEP_HOST_DEVICE T pull(T parameter, T gradient) const {
    return T(weight_decay) == 0 ? gradient : gradient + T(weight_decay) * parameter;
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient) const {
    parameter -= T(lr) * pull(parameter, gradient);
  }
};

struct MomentumRule {
  static constexpr int kStates = 1;
  SgdRule sgd;
  double momentum;
  double undampened;  ///< 1 - dampening, but 1 in the first step.
  double nesterov;    ///< 0 or 1.

  template <class T>
  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient, T& velocity) const {
    const T pull = sgd.pull(parameter, gradient);
    const T updated = without_denormal(T(momentum) * velocity + T(undampened) * pull);
    velocity = updated;
    parameter -= T(sgd.lr) * (T(nesterov) != 0 ? pull + T(momentum) * updated : updated);
  }
};

struct AdamRule {
  static constexpr int kStates = 2;
  double step_size;  ///< lr / (1 - beta1^t), which makes up for the averages' start at 0.
  double root_bias;  ///< sqrt(1 - beta2^t), likewise.
  double beta1, beta2, eps;
  double weight_decay;  ///< Adam's: added to the gradient.
  double shrink;        ///< AdamW's: 1 - lr * weight_decay.

  template <class T>
  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient, T& mean, T& square) const {
    const T pull = T(weight_decay) == 0 ? gradient : gradient + T(weight_decay) * parameter;
    const T m = without_denormal(mean + T(1 - beta1) * (pull - mean));
    const T v = without_denormal(T(beta2) * square + T(1 - beta2) * pull * pull);
    mean = m;
    square = v;
    parameter = parameter * T(shrink) - T(step_size) * m / (std::sqrt(v) / T(root_bias) + T(eps));
  }
};

using StepRule = std::variant<DynamicArg<SgdRule>, DynamicArg<MomentumRule>, DynamicArg<AdamRule>>;

/// One parameter's part in a step. The arrays have one shape and dtype, and are contiguous.
struct StepSlot {
  Array parameter;
  Array gradient;
  std::array<Array, 2> states;
};

/// A slot as a kernel takes it.
template <class T>
struct StepPointers {
  static StepPointers of(const StepSlot& slot) {
    return {slot.parameter.data<T>(), slot.gradient.data<T>(), slot.states[0].data<T>(),
            slot.states[1].data<T>()};
  }

  template <class Rule>
  LOCKSTEP_HOST_DEVICE void step(const Rule& rule, std::int64_t i) const {
    if constexpr (Rule::kStates == 0) rule.step(parameter[i], gradient[i]);
    if constexpr (Rule::kStates == 1) rule.step(parameter[i], gradient[i], first[i]);
    if constexpr (Rule::kStates == 2) rule.step(parameter[i], gradient[i], first[i], second[i]);
  }

  T* parameter;
  const T* gradient;
  T* first;
  T* second;
};

}  // namespace lockstep::detail
