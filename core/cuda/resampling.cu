#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::resample(const ResampleJob& /*job*/) { throw Error("resample: not written yet"); }

}  // namespace lockstep::detail::cuda
