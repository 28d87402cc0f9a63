#pragma once

#include <lockstep/core/kernels/blas_matrix.hpp>

namespace lockstep::detail::cpu {

/// out = a b + bias, for a [m, k], b [k, n] and a contiguous out [m, n].
template <class T>
struct Gemm {
  std::int64_t m, n, k;
  BlasMatrix<T> a, b;
  const T* bias;  ///< [n], or null.
  T* out;

  /// Gives these rows of `out` the values that the product is then added to.
  void start_rows(std::int64_t begin, std::int64_t end) const {
    if (bias == nullptr) return std::fill(out + begin * n, out + end * n, T{0});
    for (std::int64_t i = begin; i < end; ++i) std::copy_n(bias, n, out + i * n);
  }
};

/// For float64, which oneDNN does not multiply, and where there is nothing better.
template <class T>
void plain_gemm(const Gemm<T>& gemm);

/// Lockstep's own kernel. On a CPU without AVX2 it does nothing, and returns false.
bool try_avx2_gemm(const Gemm<float>& gemm);

/// Defined by gemm_onednn.cpp or gemm_no_onednn.cpp, whichever the build chose.
void tuned_gemm(const Gemm<float>& gemm);

}  // namespace lockstep::detail::cpu
