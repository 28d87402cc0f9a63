#pragma once

// The CPU's kernels for matrix products. BLAS calls those GEMM, for general matrix multiply.

#include <lockstep/core/bfloat16.hpp>
#include <lockstep/core/kernels/blas_matrix.hpp>

namespace lockstep::detail::cpu {

/// The arguments of out = a b + bias, for each of `batch` pairs of matrices. a is [m, k] with k >
/// 0, b is [k, n], and out is a contiguous [m, n].
template <class T, class Out = T>
struct Gemm {
  std::int64_t m, n, k;
  BlasMatrix<T> a, b;
  const Wide<T>* bias;  ///< [n], or null.
  Out* out;
  bool then_relu = false;  ///< ReLU is applied to the result.
  std::int64_t batch = 1;

  /// Returns one product of the batch.
  Gemm operator[](std::int64_t index) const {
    Gemm one = *this;
    one.a.data += index * a.batch_stride;
    one.b.data += index * b.batch_stride;
    one.out += index * m * n;
    one.batch = 1;
    return one;
  }
};

/// For a kernel that adds a product to `out`: fills rows [begin, end) with the bias, or with zeros.
template <class T>
void start_rows(const Gemm<T>& gemm, std::int64_t begin, std::int64_t end);
/// Applies ReLU to rows [begin, end) of `out`, if the product asks for it.
template <class T>
void finish_rows(const Gemm<T>& gemm, std::int64_t begin, std::int64_t end);

/// A simple loop. It serves float64, which oneDNN does not multiply, and float32 where no faster
/// kernel is available.
template <class T>
void plain_gemm(const Gemm<T>& gemm);

/// Lockstep's general kernel, which needs AVX2 for float32 and AVX-512 BF16 for bfloat16. If those
/// instructions are not in use, it does nothing and returns false.
template <class T, class Out>
bool try_tiled_gemm(const Gemm<T, Out>& gemm);

/// Lockstep's kernel for a matrix times one vector or a few. It needs the same instructions, and
/// both operands contiguous along k. For any other product, it does nothing and returns false.
template <class T, class Out>
bool try_dot_gemm(const Gemm<T, Out>& gemm);

/// Runs the fastest float32 kernel for this product. The build takes its definition from either
/// gemm_onednn.cpp or gemm_no_onednn.cpp.
void tuned_gemm(const Gemm<float>& gemm);

}  // namespace lockstep::detail::cpu
