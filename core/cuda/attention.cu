#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::attend(const AttentionJob& /*job*/) { throw Error("attend: not written yet"); }

}  // namespace lockstep::detail::cuda
