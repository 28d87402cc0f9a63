#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::pool(const PoolJob& /*job*/) { throw Error("pool: not written yet"); }

}  // namespace lockstep::detail::cuda
