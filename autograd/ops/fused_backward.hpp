#pragma once

#include <optional>

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/formula.hpp>

namespace lockstep::detail {

/// Returns a tensor's elements or a number, as a kernel takes them.
inline Operand operand_of(const char* op, const TensorOrScalar& value) {
  const Tensor* tensor = TensorAccess::tensor(value);
  return tensor != nullptr ? Operand(array_of(op, *tensor)) : Operand(TensorAccess::number(value));
}

/// Returns `saved` if it is defined, and otherwise `number`.
inline TensorOrScalar saved_or(const Tensor& saved, double number) {
  return saved.defined() ? TensorOrScalar(saved) : TensorOrScalar(number);
}

/// Runs a functor's `grad_a` or `grad_b` as one kernel, and records that as an op with a rule of
/// its own. `a` and `b` are the values that the functor takes after `grad`. A unary one has no `b`.
Tensor fused_backward(const char* op, const Formula& derivative, const Tensor& grad,
                      const TensorOrScalar& a, std::optional<TensorOrScalar> b = {});

}  // namespace lockstep::detail
