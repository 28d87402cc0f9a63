// cuBLAS, from its column-major definition: C = alpha op(A) op(B) + beta C.

#include <algorithm>

#include <cublas_v2.h>

#include "machine.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming): cuBLAS's header names it.
  int device;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

namespace sim {
namespace {

/// op(X), with `rows` and `columns`, where X(i, j) is at data[i + j * ld].
template <class T>
struct Matrix {
  T* data;
  cublasOperation_t op;
  std::int64_t rows, columns, ld;

  std::size_t checked_bytes() const {
    const std::int64_t stored_rows = op == CUBLAS_OP_N ? rows : columns;
    const std::int64_t stored_columns = op == CUBLAS_OP_N ? columns : rows;
    if (rows < 1 || columns < 1) fault("gemm was given an empty matrix");
    if (ld < stored_rows) fault("gemm was given an illegal leading dimension");
    return ((stored_columns - 1) * ld + stored_rows) * sizeof(T);
  }
  T& at(std::int64_t i, std::int64_t j) const {
    return op == CUBLAS_OP_N ? data[i + j * ld] : data[j + i * ld];
  }
};

template <class T>
cublasStatus_t gemm(cublasHandle_t handle, T alpha, Matrix<const T> a, Matrix<const T> b, T beta,
                    Matrix<T> c) {
  const std::scoped_lock lock(machine().mutex);
  ++machine().counters.launches;
  if (handle->device != current_device()) fault("gemm ran with the wrong current device");
  Operation product("gemm", handle->stream);
  product.reads(a.data, a.checked_bytes());
  product.reads(b.data, b.checked_bytes());
  product.writes(c.data, c.checked_bytes());
  product.writes(handle->workspace, handle->workspace_bytes);

  std::vector<T> dense_a(a.rows * a.columns);
  for (std::int64_t p = 0; p < a.columns; ++p) {
    for (std::int64_t i = 0; i < a.rows; ++i) dense_a[i + p * a.rows] = a.at(i, p);
  }
  std::vector<T> column(c.rows);
  for (std::int64_t j = 0; j < c.columns; ++j) {
    std::ranges::fill(column, 0);
    for (std::int64_t p = 0; p < a.columns; ++p) {
      const T factor = b.at(p, j);
      for (std::int64_t i = 0; i < c.rows; ++i) column[i] += dense_a[i + p * a.rows] * factor;
    }
    for (std::int64_t i = 0; i < c.rows; ++i) {
      c.at(i, j) = alpha * column[i] + (beta == 0 ? 0 : beta * c.at(i, j));
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace
}  // namespace sim

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "a simulated error"; }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  const std::scoped_lock lock(sim::machine().mutex);
  *handle = new cublasContext{sim::current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {handle->device, stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  handle->workspace = workspace;
  handle->workspace_bytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define SIM_GEMM(name, T)                                                                         \
  cublasStatus_t name(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,      \
                      std::int64_t m, std::int64_t n, std::int64_t k, const T* alpha, const T* a, \
                      std::int64_t lda, const T* b, std::int64_t ldb, const T* beta, T* c,        \
                      std::int64_t ldc) {                                                         \
    return sim::gemm<T>(handle, *alpha, {a, op_a, m, k, lda}, {b, op_b, k, n, ldb}, *beta,        \
                        {c, CUBLAS_OP_N, m, n, ldc});                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)
SIM_GEMM(cublasSgemm_v2_64, float)
SIM_GEMM(cublasDgemm_v2_64, double)

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
