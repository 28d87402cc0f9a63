#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::sort(const SortJob& /*job*/) { throw Error("sort: not written yet"); }

}  // namespace lockstep::detail::cuda
