#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::resample(const ResampleJob& /*job*/) { throw Error("resample: not written yet"); }

}  // namespace lockstep::detail::cpu
