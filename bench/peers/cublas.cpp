// Times bare cuBLAS on the product of two random SIZE x SIZE matrices, and prints the seconds.
//
//     cublas-bench fp32|tf32|bf16 SIZE

#include <bit>
#include <cstring>
#include <random>

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include "../timing.hpp"

namespace {

template <class Status>
void require_success(Status status) {
  if (status != 0) throw std::runtime_error("CUDA or cuBLAS gave status " + std::to_string(status));
}

void* on_gpu(std::size_t bytes) {
  void* memory = nullptr;
  require_success(cudaMalloc(&memory, bytes));
  return memory;
}

/// Returns a matrix on the GPU. Its values are random, because a GPU multiplies zeros faster. For
/// bfloat16, it keeps the upper two bytes of each float.
void* random_matrix(std::size_t count, std::size_t element_bytes, cudaStream_t stream) {
  char* pinned = nullptr;
  require_success(cudaHostAlloc(&pinned, count * element_bytes, cudaHostAllocDefault));
  static std::minstd_rand generator;
  for (std::size_t i = 0; i < count; ++i) {
    const auto bytes =
        std::bit_cast<std::array<char, 4>>(std::uniform_real_distribution<float>()(generator));
    std::memcpy(pinned + i * element_bytes, bytes.data() + 4 - element_bytes, element_bytes);
  }
  void* matrix = on_gpu(count * element_bytes);
  require_success(
      cudaMemcpyAsync(matrix, pinned, count * element_bytes, cudaMemcpyHostToDevice, stream));
  return matrix;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string precision = argc == 3 ? argv[1] : "";
  if (precision != "fp32" && precision != "tf32" && precision != "bf16") {
    std::fputs("Usage: cublas-bench fp32|tf32|bf16 SIZE\n", stderr);
    return 2;
  }
  const std::int64_t size = bench::numbers(argc, argv, 2)[0];
  const std::size_t element_bytes = precision == "bf16" ? 2 : 4;
  const cudaDataType type = precision == "bf16" ? CUDA_R_16BF : CUDA_R_32F;
  const cublasComputeType_t sums =
      precision == "tf32" ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;

  constexpr std::size_t kWorkspaceBytes = 32 << 20;
  cudaStream_t stream = nullptr;
  cublasHandle_t handle = nullptr;
  require_success(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  require_success(cublasCreate(&handle));
  require_success(cublasSetStream(handle, stream));
  require_success(cublasSetWorkspace(handle, on_gpu(kWorkspaceBytes), kWorkspaceBytes));
  const void* a = random_matrix(size * size, element_bytes, stream);
  const void* b = random_matrix(size * size, element_bytes, stream);
  void* out = on_gpu(size * size * element_bytes);

  const float one = 1;
  const float zero = 0;
  const auto multiply = [&] {
    require_success(cublasGemmEx_64(handle, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one, a,
                                    type, size, b, type, size, &zero, out, type, size, sums,
                                    CUBLAS_GEMM_DEFAULT));
  };
  bench::print_seconds(bench::seconds_for(multiply, [&](bool flag) {
    cudaError_t status = cudaErrorNotReady;
    while (status == cudaErrorNotReady) status = cudaStreamQuery(stream);
    require_success(status);
    return flag;
  }));
}
