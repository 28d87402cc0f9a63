// `tuned_gemm` for a build without oneDNN.

#include <cstdio>
#include <mutex>

#include <lockstep/core/cpu/gemm.hpp>

namespace lockstep::detail::cpu {

void tuned_gemm(const Gemm<float>& gemm) {
  if (try_dot_gemm(gemm) || try_tiled_gemm(gemm)) return;
  static std::once_flag warned;
  std::call_once(warned, [] {
    std::fputs(
        "lockstep: WARNING: built without oneDNN, so matrix products use a slow plain loop. "
        "Install oneDNN (libdnnl-dev) and build again.\n",
        stderr);
  });
  plain_gemm(gemm);
}

}  // namespace lockstep::detail::cpu
