#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

std::optional<std::int64_t> CudaBackend::convolution_workspace(const ConvolutionJob& /*job*/) {
  return std::nullopt;
}

void CudaBackend::convolve(const ConvolutionJob& /*job*/) {
  throw Error("convolve: not written yet");
}

}  // namespace lockstep::detail::cuda
