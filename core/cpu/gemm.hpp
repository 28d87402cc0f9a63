#pragma once

// The CPU's kernels for one matrix product. BLAS calls that GEMM, for general matrix multiply.

#include <lockstep/core/kernels/blas_matrix.hpp>

namespace lockstep::detail::cpu {

/// The arguments of out = a b + bias, where a is [m, k], b is [k, n] and out is a contiguous [m,
/// n].
template <class T>
struct Gemm {
  std::int64_t m, n, k;
  BlasMatrix<T> a, b;
  const T* bias;  ///< [n], or null.
  T* out;

  /// Fills rows [begin, end) of `out` with the bias, or with zeros, ready for the product to be
  /// added.
  void start_rows(std::int64_t begin, std::int64_t end) const {
    if (bias == nullptr) return std::fill(out + begin * n, out + end * n, T{0});
    for (std::int64_t i = begin; i < end; ++i) std::copy_n(bias, n, out + i * n);
  }
};

/// A simple tiled loop. It serves float64, which oneDNN does not multiply, and float32 where no
/// faster kernel is available.
template <class T>
void plain_gemm(const Gemm<T>& gemm);

/// Lockstep's own AVX2 kernel. If AVX2 is not in use, it does nothing and returns false.
bool try_avx2_gemm(const Gemm<float>& gemm);

/// Runs the fastest float32 kernel for this product. The build takes its definition from either
/// gemm_onednn.cpp or gemm_no_onednn.cpp.
void tuned_gemm(const Gemm<float>& gemm);

}  // namespace lockstep::detail::cpu
