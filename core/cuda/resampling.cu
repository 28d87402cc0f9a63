// The CUDA resampling kernels. Their formulas are in kernels/resampling.hpp.

#include <lockstep/core/cuda/pixel_loop.cuh>
#include <lockstep/core/kernels/resampling.hpp>

namespace lockstep::detail::cuda {

void CudaBackend::resample(const ResampleJob& job) {
  with_resample_formula(
      job, [&](const auto& formula) { launch_for_pixels(*this, formula, {job.in, job.out}); });
}

}  // namespace lockstep::detail::cuda
