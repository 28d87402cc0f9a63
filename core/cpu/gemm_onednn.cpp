#include <lockstep/core/cpu/onednn.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Where Lockstep's kernel is the slower one: oneDNN has wider vectors on AVX-512, has special
/// kernels for a matrix times a vector, and copies a tall column-major `a` before it reads it.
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
  if (status != dnnl_success) {
    fail("[matmul] oneDNN failed with status {} on [{}, {}] times [{}, {}]",
         static_cast<int>(status), m, k, k, n);
  }
}

}  // namespace lockstep::detail::cpu
