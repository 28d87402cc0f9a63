// `tuned_gemm` for a build with oneDNN.

#include <lockstep/core/cpu/onednn.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Whether oneDNN is faster than Lockstep's tiled kernel. It is for a matrix times one vector or a
/// few, for which it has kernels that pack nothing. With AVX2, it also is for a tall column-major
/// `a`. A small product does not repay the time that oneDNN takes to choose its kernel.
bool suits_onednn(const Gemm<float>& gemm) {
  if (gemm.m == 1 || gemm.n == 1) return gemm.m * gemm.n * gemm.k >= 1024;
  if (gemm.batch > 1) return false;
  if (active_isa() == Isa::Avx2) return gemm.a.column_major && gemm.a.pitch >= 256;
  return gemm.m <= 8 && gemm.n * gemm.k >= 64 * 1024;
}

void onednn_gemm(const Gemm<float>& gemm) {
  if (gemm.bias != nullptr) start_rows(gemm, 0, gemm.m);
  const dnnl_status_t status = onednn_product(gemm, gemm.bias != nullptr);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) {
    fail("[matmul] oneDNN failed with status {} on [{}, {}] times [{}, {}]",
         static_cast<int>(status), gemm.m, gemm.k, gemm.k, gemm.n);
  }
  finish_rows(gemm, 0, gemm.m);
}

}  // namespace

void tuned_gemm(const Gemm<float>& gemm) {
  if (try_dot_gemm(gemm) || (!suits_onednn(gemm) && try_tiled_gemm(gemm))) return;
  for (std::int64_t i = 0; i < gemm.batch; ++i) onednn_gemm(gemm[i]);
}

}  // namespace lockstep::detail::cpu
