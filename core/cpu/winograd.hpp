#pragma once

// Winograd's method for float32 convolutions with a 3 by 3 kernel. winograd.cpp explains it.

#include <lockstep/core/kernels/convolution.hpp>

namespace lockstep::detail::cpu {

/// Whether the method applies to the job and is faster than a direct convolution. The values in
/// the arrays play no part in the choice.
bool suits_winograd(const ConvolutionJob& job);

/// The bytes of workspace that the job needs with the current number of threads.
std::int64_t winograd_workspace(const ConvolutionJob& job);

/// Runs a float32 job with a 3 by 3 kernel, a stride of 1, no dilation and one group. Returns false
/// if the result is not all finite, and the caller must then compute it directly. That is because
/// the method relies on terms that cancel, and infinities and NaNs do not cancel.
[[nodiscard]] bool try_winograd(const ConvolutionJob& job);

}  // namespace lockstep::detail::cpu
