// The CUDA pooling kernels. Their formulas are in kernels/pooling.hpp.

#include <lockstep/core/cuda/pixel_loop.cuh>
#include <lockstep/core/kernels/pooling.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::pool(const PoolJob& job) {
  with_pool_formula(job, [&](const auto& formula) {
    launch_for_pixels(*this, formula, {job.in, job.out, job.argmax});
  });
}

}  // namespace lockstep::detail::cuda
