#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::unfold(const UnfoldJob& /*job*/) { throw Error("unfold: not written yet"); }

}  // namespace lockstep::detail::cuda
