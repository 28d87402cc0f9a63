#pragma once

// What the simulated cuBLAS and cuBLASLt share.

#include <cublas_v2.h>

#include "machine.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming): cuBLAS's header names it.
  int device;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

namespace sim {

/// Describes op(X), which has `rows` and `columns`. Element (i, j) of X in batch b is at data[b *
/// stride + i + j * ld].
struct Matrix {
  const void* data;
  cudaDataType type;
  cublasOperation_t op;
  std::int64_t rows, columns, ld, stride;

  /// Checks the dimensions, and returns how many elements the batches span in memory.
  std::int64_t checked_elements(std::int64_t batches) const {
    const std::int64_t stored_rows = op == CUBLAS_OP_N ? rows : columns;
    const std::int64_t stored_columns = op == CUBLAS_OP_N ? columns : rows;
    if (rows < 1 || columns < 1 || batches < 1) fault("gemm was given an empty matrix");
    if (ld < stored_rows) fault("gemm was given an illegal leading dimension");
    return (batches - 1) * stride + (stored_columns - 1) * ld + stored_rows;
  }
  template <class T>
  T& at(std::int64_t batch, std::int64_t i, std::int64_t j) const {
    return static_cast<T*>(
        const_cast<void*>(data))[batch * stride + (op == CUBLAS_OP_N ? i + j * ld : j + i * ld)];
  }
};

struct Product {
  cublasContext context;
  Matrix a, b, c;
  std::int64_t batches;
  cublasComputeType_t precision;
  double alpha, beta;
  const void* bias = nullptr;  ///< If set, it has an element of C's type for each row of C.
  enum class Relu : std::uint8_t { None, KeepsNan, DropsNan } relu = Relu::None;
};

/// Runs the product, or adds it to its stream's capture.
cublasStatus_t gemm(const Product& product);

}  // namespace sim
