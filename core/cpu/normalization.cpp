#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail::cpu {

void CpuBackend::normalize(const NormalizationJob& /*job*/) {
  throw Error("normalize: not written yet");
}

}  // namespace lockstep::detail::cpu
