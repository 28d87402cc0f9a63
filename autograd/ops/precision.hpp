#pragma once

// Helpers for ops that need more precision than bfloat16 has.

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

/// Returns `x`, converted to float32 if it is bfloat16. Throws if it is not floating-point.
inline Tensor precise(const char* op, const Tensor& x) {
  const DType dtype = array_of(op, x).dtype();
  if (!is_floating_point(dtype))
    fail("[{}] the tensor is {}; convert it with to(DType::Float32) first", op, dtype);
  return x.to(widened(dtype));
}

/// Converts the result of such an op back to bfloat16 if its input was that and autocast is off.
inline Tensor like_input(const Tensor& result, const Tensor& input) {
  return input.dtype() == DType::BFloat16 && !is_autocast_enabled() ? result.to(DType::BFloat16)
                                                                    : result;
}

}  // namespace lockstep::detail
