#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::sort(const SortJob& /*job*/) { throw Error("sort: not written yet"); }

}  // namespace lockstep::detail::cpu
