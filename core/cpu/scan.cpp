#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::scan(const ScanJob& /*job*/) { throw Error("scan: not written yet"); }

}  // namespace lockstep::detail::cpu
