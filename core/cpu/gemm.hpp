#pragma once

#include <lockstep/core/blas_matrix.hpp>

namespace lockstep::detail::cpu {

/// out = a b, or out += a b, for a [m, k], b [k, n] and a contiguous out [m, n].
template <class T>
struct Gemm {
  std::int64_t m, n, k;
  BlasMatrix<T> a, b;
  T* out;
  bool accumulate;
};

/// For float64, which oneDNN does not multiply, and for builds without oneDNN.
template <class T>
void plain_gemm(const Gemm<T>& gemm);

/// Defined by gemm_onednn.cpp or gemm_no_onednn.cpp, whichever the build chose.
void tuned_gemm(const Gemm<float>& gemm);

}  // namespace lockstep::detail::cpu
