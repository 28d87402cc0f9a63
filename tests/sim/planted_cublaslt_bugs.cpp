// A correct use of cuBLASLt, and one with a bug for each of the simulator's checks on it. The first
// argument names the bug. simulator_test.cpp runs them.

#include <cstdint>
#include <cstdio>
#include <string>

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime.h>

int main(int /*argc*/, char** argv) {
  const std::string bug = argv[1];
  constexpr int kElements = 256;
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  float* data = nullptr;
  float* host = nullptr;
  cudaMalloc(&data, kElements * sizeof(float));
  cudaHostAlloc(&host, kElements * sizeof(float), 0);
  for (int i = 0; i < kElements; ++i) host[i] = static_cast<float>(i);
  cudaMemcpyAsync(data, host, kElements * sizeof(float), cudaMemcpyHostToDevice, stream);
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(blas);

  cublasLtMatrixLayout_t square = nullptr;
  cublasLtMatrixLayout_t tall = nullptr;
  cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, 2, 2, 2);
  cublasLtMatrixLayoutCreate(&tall, CUDA_R_32F, 3, 2, 3);
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&]<class T>(cublasLtMatmulDescAttributes_t name, T value) {
    cublasLtMatmulDescSetAttribute(operation, name, static_cast<const void*>(&value), sizeof(T));
  };
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, data + 2);
  if (bug == "attribute_size") set(CUBLASLT_MATMUL_DESC_TRANSA, std::int64_t{CUBLAS_OP_N});

  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulPreferenceCreate(&preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(value));
  };
  if (bug != "any_reduction")
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  if (bug != "default_alignment")
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, std::uint32_t{16});
  if (bug == "no_workspace") prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{1024});
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  cublasLtMatmulAlgoGetHeuristic(handle, operation, bug == "wrong_sizes" ? tall : square, square,
                                 square, square, preference, 1, &choice, &found);

  if (bug == "other_product") set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (bug == "no_bias") set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, nullptr);
  if (bug == "misaligned_bias") set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, data + 1);
  if (bug == "bias_out_of_bounds") set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, data + kElements);
  // A is [0 2; 1 3], B is [4 6; 5 7] and the bias is [2; 3]. The program prints D(1, 0).
  const float one = 1;
  const float zero = 0;
  cublasLtMatmul(handle, operation, &one, data, square, data + 4, square, &zero, data + 64, square,
                 data + 64, square, &choice.algo, nullptr, 0, stream);
  float result = 0;
  cudaMemcpyAsync(&result, data + 65, sizeof(result), cudaMemcpyDeviceToHost, stream);
  while (cudaStreamQuery(stream) == cudaErrorNotReady) {
  }
  std::printf("%g\n", result);
}
