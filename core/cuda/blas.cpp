#include <cublas_v2.h>

#include <lockstep/core/cuda/blas.hpp>
#include <lockstep/core/kernels/blas_matrix.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/library.hpp>

namespace lockstep::detail::cuda {
namespace {

/// The cuBLAS functions that are used, looked up by name in the loaded library.
struct Cublas {
  // Try the library that the build found, and then the system's search path.
  os::Library library{{LOCKSTEP_CUBLAS_PATH, message("libcublas.so.{}", CUBLAS_VER_MAJOR)}};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define LOCKSTEP_LOAD(name) decltype(&::name) name = library.find<decltype(::name)>(#name)
  LOCKSTEP_LOAD(cublasCreate_v2);
  LOCKSTEP_LOAD(cublasSetStream_v2);
  LOCKSTEP_LOAD(cublasSetWorkspace_v2);
  LOCKSTEP_LOAD(cublasSetMathMode);
  LOCKSTEP_LOAD(cublasGemmEx_64);
  LOCKSTEP_LOAD(cublasGemmStridedBatchedEx_64);
  LOCKSTEP_LOAD(cublasGetStatusString);
#undef LOCKSTEP_LOAD
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

void check_blas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail("[matmul] cuBLAS failed to {}: {}", what, cublas().cublasGetStatusString(status));
  }
}

cudaDataType type_of(const Array& array) {
  if (array.dtype() == DType::BFloat16) return CUDA_R_16BF;
  return array.dtype() == DType::Float32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasComputeType_t precision_for(DType inputs) {
  if (inputs == DType::Float64) return CUBLAS_COMPUTE_64F;
  return inputs == DType::Float32 && allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                  : CUBLAS_COMPUTE_32F;
}

}  // namespace

cublasHandle_t Blas::handle_for(CudaStream& stream, Device device) {
  constexpr std::int64_t kWorkspaceBytes = 32 << 20;  // What NVIDIA advises from Hopper on.
  cudaStream_t raw = stream.use();
  if (handle_ == nullptr) {
    workspace_ = Array::empty({kWorkspaceBytes}, DType::UInt8, device);
    check_blas(cublas().cublasCreate_v2(&handle_), "start");
    check_blas(
        cublas().cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "keep its sums in float32");
  }
  if (stream_ != &stream) {
    // Set the stream first, because doing so discards the workspace.
    check_blas(cublas().cublasSetStream_v2(handle_, raw), "take its stream");
    check_blas(cublas().cublasSetWorkspace_v2(handle_, workspace_.data(), kWorkspaceBytes),
               "take its workspace");
    stream_ = &stream;
  }
  return handle_;
}

void Blas::multiply(const Array& a, const Array& b, const Array& out, bool accumulate,
                    CudaStream& stream) {
  const std::scoped_lock lock(mutex_);
  cublasHandle_t handle = handle_for(stream, out.device());
  // cuBLAS is column-major, so it reads a row-major matrix as its transpose. So ask it for
  // outᵀ = bᵀ aᵀ. A column-major outᵀ has the same memory layout as a row-major out.
  const BlasMatrix<std::byte> first(b);
  const BlasMatrix<std::byte> second(a);
  const auto flag = [](const auto& matrix) {
    return matrix.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  const std::int64_t m = out.size(2);
  const std::int64_t n = out.size(1);
  const std::int64_t k = a.size(2);
  with_float_type(widened(a.dtype()), [&]<class T>(T zero) {
    const T one = 1;
    const T* beta = accumulate ? &one : &zero;
    check_blas(out.size(0) == 1
                   ? cublas().cublasGemmEx_64(
                         handle, flag(first), flag(second), m, n, k, &one, first.data, type_of(b),
                         first.pitch, second.data, type_of(a), second.pitch, beta, out.data(),
                         type_of(out), m, precision_for(a.dtype()), CUBLAS_GEMM_DEFAULT)
                   : cublas().cublasGemmStridedBatchedEx_64(
                         handle, flag(first), flag(second), m, n, k, &one, first.data, type_of(b),
                         first.pitch, first.batch_stride, second.data, type_of(a), second.pitch,
                         second.batch_stride, beta, out.data(), type_of(out), m, m * n, out.size(0),
                         precision_for(a.dtype()), CUBLAS_GEMM_DEFAULT),
               "multiply");
  });
}

}  // namespace lockstep::detail::cuda
