// The CPU's resampling kernels. Their formulas are in kernels/resampling.hpp.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/pixel_loop.hpp>
#include <lockstep/core/kernels/resampling.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::resample(const ResampleJob& job) {
  with_resample_formula(job, [](const auto& formula) { for_each_pixel(formula); });
}

}  // namespace lockstep::detail::cpu
