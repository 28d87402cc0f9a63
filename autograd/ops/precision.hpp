#pragma once

// For ops that need more precision than bfloat16 has.

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

/// `x` in float32 or float64. Throws if it is not floating-point.
inline Tensor precise(const char* op, const Tensor& x) {
  const DType dtype = array_of(op, x).dtype();
  if (!is_floating_point(dtype))
    fail("[{}] the tensor is {}; convert it with to(DType::Float32) first", op, dtype);
  return x.to(widened(dtype));
}

/// The result of such an op is bfloat16 again if its input was, unless autocast is on.
inline Tensor like_input(const Tensor& result, const Tensor& input) {
  return input.dtype() == DType::BFloat16 && !is_autocast_enabled() ? result.to(DType::BFloat16)
                                                                    : result;
}

}  // namespace lockstep::detail
