#pragma once

// The dtype, the shape and the placement of a convolution's result, with the checks of its
// arguments.

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/size2.hpp>

namespace lockstep::detail {

/// Everything about a convolution except its tensors. One of sequences uses the widths.
struct Convolution {
  const char* op = "";
  std::size_t spatial_dims = 2;
  bool transposed = false;
  Size2 stride = 1, padding = 0, dilation = 1, output_padding = 0;
  std::int64_t groups = 1;
  DType dtype = DType::Float32;  ///< The dtype that the operands are read in.
};

/// Returns the dtype that the operands are read in. Throws unless they agree on that and on their
/// device.
DType convolution_dtype(const char* op, const Tensor& input, const Tensor& weight,
                        const Tensor& bias);

/// Returns the result's shape, with a batch dimension even if the input has none. Throws if a shape
/// or an option is wrong.
Shape convolved_shape(const Convolution& convolution, const Tensor& input, const Tensor& weight,
                      const Tensor& bias);

/// Gives `result` its placement, and returns it. `input` has a batch dimension.
Tensor place_convolved(const Convolution& convolution, Tensor result, const Tensor& input,
                       const Tensor& weight);

}  // namespace lockstep::detail
