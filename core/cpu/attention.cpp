#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::attend(const AttentionJob& /*job*/) { throw Error("attend: not written yet"); }

}  // namespace lockstep::detail::cpu
