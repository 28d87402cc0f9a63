#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::unfold(const UnfoldJob& /*job*/) { throw Error("unfold: not written yet"); }

}  // namespace lockstep::detail::cpu
