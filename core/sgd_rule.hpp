#pragma once

#include <cfloat>

#include <lockstep/core/array.hpp>
#include <lockstep/core/functors.hpp>

namespace lockstep::detail {

/// One parameter's part in an SGD step. The arrays have one shape and dtype, and are contiguous.
struct SgdSlot {
  Array parameter;
  Array gradient;
  Array velocity;           ///< Undefined without momentum.
  bool first_step = false;  ///< `velocity` holds nothing yet.
};

/// The SGD update of one element, as PyTorch defines it.
template <class T>
struct SgdRule {
  T lr;
  T momentum;
  T undampened;  ///< 1 - dampening
  T weight_decay;
  bool nesterov;

  template <class To>
  SgdRule<To> as() const {
    return {To(lr), To(momentum), To(undampened), To(weight_decay), nesterov};
  }

  LOCKSTEP_HOST_DEVICE T decayed(T parameter, T gradient) const {
    return weight_decay == 0 ? gradient : gradient + weight_decay * parameter;
  }

  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient) const {
    parameter -= lr * decayed(parameter, gradient);
  }

  LOCKSTEP_HOST_DEVICE void step(T& parameter, T gradient, T& velocity, bool first_step) const {
    const T pull = decayed(parameter, gradient);
    const T updated = first_step ? pull : momentum * velocity + undampened * pull;
    // Where the gradient stays 0, as behind a dead ReLU, the velocity decays into denormal
    // numbers and sticks there, and many CPUs are far slower on those. They become 0 instead.
    constexpr T kSmallestNormal = sizeof(T) == sizeof(float) ? FLT_MIN : T(DBL_MIN);
    const T kept = std::fabs(updated) < kSmallestNormal ? T{0} : updated;
    velocity = kept;
    parameter -= lr * (nesterov ? pull + momentum * kept : kept);
  }
};

}  // namespace lockstep::detail
