// `onednn_product` for oneDNN 2 on x86-64, where dnnl_sgemm is tuned.

#include <lockstep/core/cpu/onednn.hpp>

namespace lockstep::detail::cpu {

dnnl_status_t onednn_product(const Gemm<float>& gemm, bool accumulate) {
  const auto& [m, n, k, a, b, bias, out, then_relu, batch] = gemm;
  return dnnl_sgemm(a.column_major ? 'T' : 'N', b.column_major ? 'T' : 'N', m, n, k, 1.0F, a.data,
                    a.pitch, b.data, b.pitch, accumulate ? 1.0F : 0.0F, out, n);
}

}  // namespace lockstep::detail::cpu
