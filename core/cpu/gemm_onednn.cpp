#include <oneapi/dnnl/dnnl.h>

#include <lockstep/core/cpu/gemm.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cpu {

void tuned_gemm(const Gemm<float>& gemm) {
  const auto& [m, n, k, a, b, out, accumulate] = gemm;
  const dnnl_status_t status =
      dnnl_sgemm(a.column_major ? 'T' : 'N', b.column_major ? 'T' : 'N', m, n, k, 1.0F, a.data,
                 a.pitch, b.data, b.pitch, accumulate ? 1.0F : 0.0F, out, n);
  if (status != dnnl_success) {
    fail("[matmul] oneDNN failed with status {} on [{}, {}] times [{}, {}]",
         static_cast<int>(status), m, k, k, n);
  }
}

}  // namespace lockstep::detail::cpu
