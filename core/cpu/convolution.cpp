#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

std::optional<std::int64_t> CpuBackend::convolution_workspace(const ConvolutionJob& /*job*/) {
  return std::nullopt;
}

void CpuBackend::convolve(const ConvolutionJob& /*job*/) {
  throw Error("convolve: not written yet");
}

}  // namespace lockstep::detail::cpu
