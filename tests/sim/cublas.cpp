// The simulated cuBLAS. It follows the column-major definition, C = alpha op(A) op(B) + beta C.

#include "cublas.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "bfloat16.hpp"
#include "traffic.hpp"

namespace sim {
namespace {

/// Computes the product, with its sums in the type `Sum`.
template <class In, class Out, class Sum>
void multiply(const Product& product) {
  const auto& [context, a, b, c, batches, precision, alpha, beta, bias, relu] = product;
  const std::int64_t input_bytes =
      batches * a.columns * (c.rows + c.columns) * std::int64_t{sizeof(In)};
  const std::int64_t output_bytes = batches * c.rows * c.columns * std::int64_t{sizeof(Out)};
  count_launch(batches > 1 ? "batched product" : "product",
               input_bytes + (beta == 0 ? 1 : 2) * output_bytes);
  Operation operation("gemm", context.stream);
  operation.reads(a.data, a.checked_elements(batches) * sizeof(In));
  operation.reads(b.data, b.checked_elements(batches) * sizeof(In));
  operation.uses(c.data, c.checked_elements(batches) * sizeof(Out), true);
  if (bias != nullptr) operation.reads(bias, c.rows * sizeof(Out));
  operation.claims(context.workspace, context.workspace_bytes);
  if (batches > 1 && c.stride < c.checked_elements(1))
    fault("the outputs of a batched gemm overlap");

  // TF32 rounds each input to 10 bits of fraction.
  const auto read = [tf32 = precision == CUBLAS_COMPUTE_32F_FAST_TF32](In value) -> Sum {
    if (!tf32) return value;
    return std::bit_cast<float>((std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x1000) &
                                ~0x1fffU);
  };
  std::vector<Sum> dense_a(a.rows * a.columns);
  std::vector<Sum> column(c.rows);
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    for (std::int64_t p = 0; p < a.columns; ++p) {
      for (std::int64_t i = 0; i < a.rows; ++i)
        dense_a[i + p * a.rows] = read(a.at<In>(batch, i, p));
    }
    for (std::int64_t j = 0; j < c.columns; ++j) {
      std::ranges::fill(column, 0);
      for (std::int64_t p = 0; p < a.columns; ++p) {
        const Sum factor = read(b.at<In>(batch, p, j));
        for (std::int64_t i = 0; i < c.rows; ++i) column[i] += dense_a[i + p * a.rows] * factor;
      }
      for (std::int64_t i = 0; i < c.rows; ++i) {
        Out& element = c.at<Out>(batch, i, j);
        Sum result = Sum(alpha) * column[i] + (beta == 0 ? Sum{0} : Sum(beta) * element);
        if (bias != nullptr) result += static_cast<const Out*>(bias)[i];
        if (relu == Product::Relu::KeepsNan && result <= 0) result = 0;
        if (relu == Product::Relu::DropsNan) result = std::fmax(result, Sum{0});
        element = result;
      }
    }
  }
}

}  // namespace

cublasStatus_t gemm(const Product& product) {
  const std::scoped_lock lock(machine().mutex);
  if (product.context.device != current_device()) fault("gemm ran with the wrong current device");
  const auto again = [product](cudaStream_t stream) {
    Product replayed = product;
    replayed.context.stream = stream;
    gemm(replayed);
  };
  if (captured(product.context.stream, again)) {
    if (product.context.workspace == nullptr) fault("a captured gemm has no workspace of its own");
    return CUBLAS_STATUS_SUCCESS;
  }
  const auto is = [&](cudaDataType in, cudaDataType out, cublasComputeType_t precision) {
    return product.a.type == in && product.b.type == in && product.c.type == out &&
           product.precision == precision;
  };
  if (is(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F)) {
    multiply<double, double, double>(product);
  } else if (is(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F) ||
             is(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32)) {
    multiply<float, float, float>(product);
  } else if (is(CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F)) {
    multiply<BFloat16, float, float>(product);
  } else if (is(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F)) {
    multiply<BFloat16, BFloat16, float>(product);
  } else {
    fault("gemm was given types that do not go together");
  }
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace sim

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "a simulated error"; }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  const std::scoped_lock lock(sim::machine().mutex);
  sim::forbid_during_capture("cublasCreate");
  *handle = new cublasContext{sim::current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) {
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

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
    std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType a_type,
    std::int64_t lda, long long a_stride, const void* b, cudaDataType b_type, std::int64_t ldb,
    long long b_stride, const void* beta, void* c, cudaDataType c_type, std::int64_t ldc,
    long long c_stride, std::int64_t batches, cublasComputeType_t precision,
    cublasGemmAlgo_t /*algorithm*/) {
  const auto number = [&](const void* place) {
    return precision == CUBLAS_COMPUTE_64F ? *static_cast<const double*>(place)
                                           : *static_cast<const float*>(place);
  };
  return sim::gemm({*handle,
                    {a, a_type, op_a, m, k, lda, a_stride},
                    {b, b_type, op_b, k, n, ldb, b_stride},
                    {c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride},
                    batches,
                    precision,
                    number(alpha),
                    number(beta)});
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                               std::int64_t k, const void* alpha, const void* a,
                               cudaDataType a_type, std::int64_t lda, const void* b,
                               cudaDataType b_type, std::int64_t ldb, const void* beta, void* c,
                               cudaDataType c_type, std::int64_t ldc, cublasComputeType_t precision,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                       b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, precision,
                                       algorithm);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
