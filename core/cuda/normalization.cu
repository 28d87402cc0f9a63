#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::normalize(const NormalizationJob& /*job*/) {
  throw Error("normalize: not written yet");
}

}  // namespace lockstep::detail::cuda
