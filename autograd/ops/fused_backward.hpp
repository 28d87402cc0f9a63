#pragma once

#include <optional>

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>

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

/// Computes the backward of `op` with one elementwise kernel, as an op of its own. The result has
/// the shape and dtype of `x`, unless a GPU is to round it to `result_dtype`.
inline Tensor fused_backward(const char* op, const Formula& formula, const Tensor& x,
                             const TensorOrScalar& y, std::optional<TensorOrScalar> z = {},
                             std::optional<DType> result_dtype = {}) {
  const Array& first = array_of(op, x);
  const Operand second = operand_of(op, y);
  Array out = empty_result(first.shape(), result_dtype.value_or(first.dtype()), first.device(),
                           {&first, &second.array});
  if (z) {
    kernels::map(formula, first.dtype(), {first, second, operand_of(op, *z)}, out);
  } else {
    kernels::map(formula, first.dtype(), {first, second}, out);
  }
  return record_fused_backward(
      op, std::move(out), {&x, TensorAccess::tensor(y), z ? TensorAccess::tensor(*z) : nullptr});
}

}  // namespace lockstep::detail
