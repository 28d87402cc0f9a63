#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::pool(const PoolJob& /*job*/) { throw Error("pool: not written yet"); }

}  // namespace lockstep::detail::cpu
