// A build without oneDNN accepts no convolution, so all of them run by im2col.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

std::optional<std::int64_t> CpuBackend::convolution_workspace(const ConvolutionJob& /*job*/) {
  return std::nullopt;
}

void CpuBackend::convolve(const ConvolutionJob& /*job*/) {
  throw Error("[convolve] built without oneDNN; install it (libdnnl-dev) and build again");
}

}  // namespace lockstep::detail::cpu
