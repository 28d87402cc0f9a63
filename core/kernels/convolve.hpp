#pragma once

// Convolution on arrays, on any device. im2col.cpp has the algorithm to read first, and
// convolve.cpp chooses between that and the device's library.

#include <lockstep/core/kernels/convolution.hpp>

namespace lockstep::detail::kernels {

/// Returns in how many places a kernel fits along one dimension, which is the size of the output.
/// The padded input must be at least as large as the dilated kernel.
constexpr std::int64_t kernel_places(std::int64_t pixels, std::int64_t kernel, std::int64_t stride,
                                     std::int64_t padding, std::int64_t dilation) {
  return (pixels + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
}

/// Runs one pass of a convolution. It asks less of the job than a backend does:
/// - The arrays that it reads may have any strides, and the batch may be empty.
/// - The result may be float32 if they are bfloat16.
/// - `output` may leave out the kernel's last places.
/// - `workspace` and `allow_tf32` need not be set.
void convolve(ConvolutionJob job);

/// The memory for unfolded images. A GPU needs larger products than the CPU to keep busy.
constexpr std::int64_t kCpuColumnBytes = 32 << 20, kGpuColumnBytes = 256 << 20;

/// Runs a float32 or float64 job with matrix products. It unfolds as much at a time as fits
/// in `max_bytes`, but at least one row of the output.
void convolve_by_im2col(const ConvolutionJob& job, std::int64_t max_bytes = kCpuColumnBytes);

}  // namespace lockstep::detail::kernels
