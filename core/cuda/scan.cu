#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::scan(const ScanJob& /*job*/) { throw Error("scan: not written yet"); }

}  // namespace lockstep::detail::cuda
