#pragma once

// How each optimizer updates one element, written once for all devices. The formulas are PyTorch's.
// A rule's `kStates` is the number of values that it keeps for each element. They start at 0.

#include <array>
#include <cfloat>
#include <cmath>
#include <variant>

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/dynamic_arg.hpp>

namespace lockstep::detail {

/// Flushes a denormal number to 0. Where a gradient stays 0, as behind a dead ReLU, its running
/// average decays to a denormal and stays there. Many CPUs are far slower on denormals.
template <class T>
LOCKSTEP_HOST_DEVICE T without_denormal(T value) {
  constexpr T kSmallestNormal = sizeof(T) == sizeof(float) ? FLT_MIN : T(DBL_MIN);
  return std::fabs(value) < kSmallestNormal ? T{0} : value;
}

/// SGD without momentum.
struct SgdRule {
  static constexpr int kStates = 0;
  double lr, weight_decay;

  /// Returns the gradient plus the weight decay term.
  template <class T>
  LOCKSTEP_HOST_DEVICE T with_decay(T parameter, T gradient) const {
    return T(weight_decay) == 0 ? gradient : gradient + T(weight_decay) * parameter;
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient) const {
    parameter -= T(lr) * with_decay(parameter, gradient);
  }
};

/// SGD with momentum.
struct MomentumRule {
  static constexpr int kStates = 1;
  SgdRule sgd;
  double momentum;
  double grad_factor;  ///< The gradient's factor: 1 - dampening, or 1 in the first step.
  double nesterov;     ///< 1 for Nesterov momentum, or else 0.

  template <class T>
  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient, T& velocity) const {
    const T with_decay = sgd.with_decay(parameter, gradient);
    const T updated = without_denormal(T(momentum) * velocity + T(grad_factor) * with_decay);
    velocity = updated;
    parameter -= T(sgd.lr) * (T(nesterov) != 0 ? with_decay + T(momentum) * updated : updated);
  }
};

/// Adam and AdamW. `mean` and `square` are the running averages of the gradient and of its square.
struct AdamRule {
  static constexpr int kStates = 2;
  double step_size;  ///< lr / (1 - beta1^t): the learning rate with the bias correction.
  double bias_correction2_sqrt;  ///< sqrt(1 - beta2^t): the bias correction for `square`.
  double beta1, beta2, eps;
  double weight_decay;  ///< Adam's weight decay, which is added to the gradient.
  double decay_factor;  ///< AdamW's weight decay, as the factor 1 - lr * weight_decay.

  template <class T>
  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient, T& mean, T& square) const {
    const T with_decay = T(weight_decay) == 0 ? gradient : gradient + T(weight_decay) * parameter;
    const T m = without_denormal(mean + T(1 - beta1) * (with_decay - mean));
    const T v = without_denormal(T(beta2) * square + T(1 - beta2) * with_decay * with_decay);
    mean = m;
    square = v;
    parameter = parameter * T(decay_factor) -
                T(step_size) * m / (std::sqrt(v) / T(bias_correction2_sqrt) + T(eps));
  }
};

/// One of the rules. Its numbers, such as the learning rate, may change between replays of a graph.
using StepRule = std::variant<DynamicArg<SgdRule>, DynamicArg<MomentumRule>, DynamicArg<AdamRule>>;

/// One parameter with its gradient and optimizer state. The arrays are contiguous, and have the
/// same shape and dtype. States that the rule does not use are undefined.
struct StepSlot {
  Array parameter;
  Array gradient;
  std::array<Array, 2> states;
};

/// A `StepSlot` with raw pointers in place of arrays, so that it can be a kernel's argument.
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
