// `tuned_gemm` for a build with oneDNN.

#include <lockstep/core/cpu/onednn.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Whether oneDNN is faster than Lockstep's AVX2 kernel. It is faster with AVX-512, whose wider
/// vectors it uses. It is faster for a matrix times a vector, for which it has special kernels. And
/// it is faster for a tall column-major `a`, which it packs before reading.
bool suits_onednn(const Gemm<float>& gemm) {
  return active_isa() == Isa::Avx512 || gemm.m == 1 || gemm.n == 1 ||
         (gemm.a.column_major && gemm.a.pitch >= 256);
}

}  // namespace

void tuned_gemm(const Gemm<float>& gemm) {
  if (!suits_onednn(gemm) && try_avx2_gemm(gemm)) return;
  const auto& [m, n, k, a, b, bias, out] = gemm;
  if (bias != nullptr) gemm.start_rows(0, m);
  const dnnl_status_t status = onednn_product(gemm, bias != nullptr);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) {
    fail("[matmul] oneDNN failed with status {} on [{}, {}] times [{}, {}]",
         static_cast<int>(status), m, k, k, n);
  }
}

}  // namespace lockstep::detail::cpu
