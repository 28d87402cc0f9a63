// Replaces convolution.cpp in a build without cuDNN. Every convolution then uses im2col.

#include <lockstep/core/cuda/convolution.hpp>
#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

std::optional<std::string> cudnn_version() { return std::nullopt; }

std::optional<std::int64_t> CudaBackend::convolution_workspace(const ConvolutionJob& /*job*/) {
  return std::nullopt;
}

void CudaBackend::convolve(const ConvolutionJob& /*job*/) {
  throw Error("[convolution] this build has no cuDNN");
}

}  // namespace lockstep::detail::cuda
