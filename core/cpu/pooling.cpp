// The CPU's pooling kernels. Their formulas are in kernels/pooling.hpp.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/pixel_loop.hpp>
#include <lockstep/core/kernels/pooling.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::pool(const PoolJob& job) {
  with_pool_formula(job, [](const auto& formula) { for_each_pixel(formula); });
}

}  // namespace lockstep::detail::cpu
