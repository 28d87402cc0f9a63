#pragma once

// What the products through cuBLAS and those through cuBLASLt share.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <lockstep/core/kernels/blas_matrix.hpp>
#include <lockstep/core/os/library.hpp>

namespace lockstep::detail::cuda {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define LOCKSTEP_LOAD(name) decltype(&::name) name = library.find<decltype(::name)>(#name)

/// The functions that are used, looked up by name in the loaded library. cuBLAS depends on
/// cuBLASLt, so the lookup finds the functions of both.
struct Cublas {
  os::Library library;

  LOCKSTEP_LOAD(cublasCreate_v2);
  LOCKSTEP_LOAD(cublasSetStream_v2);
  LOCKSTEP_LOAD(cublasSetWorkspace_v2);
  LOCKSTEP_LOAD(cublasSetMathMode);
  LOCKSTEP_LOAD(cublasGemmEx_64);
  LOCKSTEP_LOAD(cublasGemmStridedBatchedEx_64);
  LOCKSTEP_LOAD(cublasGetStatusString);
  LOCKSTEP_LOAD(cublasLtMatmulDescCreate);
  LOCKSTEP_LOAD(cublasLtMatmulDescSetAttribute);
  LOCKSTEP_LOAD(cublasLtMatmulDescDestroy);
  LOCKSTEP_LOAD(cublasLtMatrixLayoutCreate);
  LOCKSTEP_LOAD(cublasLtMatrixLayoutDestroy);
  LOCKSTEP_LOAD(cublasLtMatmulPreferenceCreate);
  LOCKSTEP_LOAD(cublasLtMatmulPreferenceSetAttribute);
  LOCKSTEP_LOAD(cublasLtMatmulPreferenceDestroy);
  LOCKSTEP_LOAD(cublasLtMatmulAlgoGetHeuristic);
  LOCKSTEP_LOAD(cublasLtMatmul);
};

#undef LOCKSTEP_LOAD

/// Loads the library at the first call.
const Cublas& cublas();
/// Throws unless `status` is success. `what` completes "cuBLAS failed to".
void check_blas(cublasStatus_t status, const char* what);

cudaDataType type_of(const Array& array);
cublasComputeType_t precision_for(DType inputs);
/// The bytes of workspace that a product with the left operand `a` may use.
std::int64_t workspace_bytes_for(const Array& a);

/// cuBLAS is column-major, so it reads a row-major matrix as its transpose. So for out = a b, it is
/// asked for outᵀ = bᵀ aᵀ. A column-major outᵀ has the same memory layout as a row-major out.
inline cublasOperation_t transpose_flag(const BlasMatrix<std::byte>& matrix) {
  return matrix.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace lockstep::detail::cuda
