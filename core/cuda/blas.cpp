#include <cmath>

#include <lockstep/core/cuda/blas.hpp>
#include <lockstep/core/cuda/epilogue_plan.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>

namespace lockstep::detail::cuda {
namespace {

constexpr std::int64_t kWorkspaceBytes = 32 << 20;  // What NVIDIA advises from Hopper on.

}  // namespace

const Cublas& cublas() {
  // Try the library that the build found, and then the system's search path.
  static const Cublas loaded{
      os::Library({LOCKSTEP_CUBLAS_PATH, message("libcublas.so.{}", CUBLAS_VER_MAJOR)})};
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

// With a large workspace, cuBLAS may split the sums of a small product over many blocks. For short
// sums that never pays, and on an H100 it can take 52 us in place of 4.
std::int64_t workspace_bytes_for(const Array& a) {
  constexpr std::int64_t kLongestShortSum = 512;
  constexpr std::int64_t kFewestBytes = 16 << 10;  // NVIDIA says that calls may fail with less.
  const bool is_strict_float32 = a.dtype() == DType::Float32 && !allow_tf32();
  return is_strict_float32 && a.size(2) <= kLongestShortSum ? kFewestBytes : kWorkspaceBytes;
}

cublasHandle_t Blas::handle_for(CudaStream& stream, const Array& a) {
  cudaStream_t raw = stream.use();
  if (handle_ == nullptr) {
    workspace_ = Array::empty({kWorkspaceBytes}, DType::UInt8, a.device());
    check_blas(cublas().cublasCreate_v2(&handle_), "start");
    check_blas(
        cublas().cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "keep its sums in float32");
  }
  if (stream_ != &stream || offered_bytes_ != workspace_bytes_for(a)) {
    offered_bytes_ = workspace_bytes_for(a);
    // Set the stream first, because doing so discards the workspace.
    check_blas(cublas().cublasSetStream_v2(handle_, raw), "take its stream");
    check_blas(cublas().cublasSetWorkspace_v2(handle_, workspace_.data(), offered_bytes_),
               "take its workspace");
    stream_ = &stream;
  }
  return handle_;
}

void Blas::multiply(const Array& a, const Array& b, const Array& out, bool accumulate,
                    CudaStream& stream) {
  const std::scoped_lock lock(mutex_);
  cublasHandle_t handle = handle_for(stream, a);
  const BlasMatrix<std::byte> first(b);
  const BlasMatrix<std::byte> second(a);
  const std::int64_t m = out.size(2);
  const std::int64_t n = out.size(1);
  const std::int64_t k = a.size(2);
  with_float_type(widened(a.dtype()), [&]<class T>(T zero) {
    const T one = 1;
    const T* beta = accumulate ? &one : &zero;
    check_blas(
        out.size(0) == 1
            ? cublas().cublasGemmEx_64(handle, transpose_flag(first), transpose_flag(second), m, n,
                                       k, &one, first.data, type_of(b), first.pitch, second.data,
                                       type_of(a), second.pitch, beta, out.data(), type_of(out), m,
                                       precision_for(a.dtype()), CUBLAS_GEMM_DEFAULT)
            : cublas().cublasGemmStridedBatchedEx_64(
                  handle, transpose_flag(first), transpose_flag(second), m, n, k, &one, first.data,
                  type_of(b), first.pitch, first.batch_stride, second.data, type_of(a),
                  second.pitch, second.batch_stride, beta, out.data(), type_of(out), m, m * n,
                  out.size(0), precision_for(a.dtype()), CUBLAS_GEMM_DEFAULT),
        "multiply");
  });
}

bool Blas::try_multiply_with_bias(const Array& a, const Array& b, const Array& bias, bool then_relu,
                                  const Array& out, CudaStream& stream) {
  constexpr std::size_t kMaxPlans = 1024;
  const BiasedProduct product{a, b, bias, then_relu, out};
  if (!EpiloguePlan::may_suit(product) || os::get_env_flag("LOCKSTEP_NO_CUBLASLT")) return false;
  const std::scoped_lock lock(mutex_);
  cublasHandle_t handle = handle_for(stream, a);
  if (plans_.size() > kMaxPlans) plans_.clear();
  auto& plan = plans_[EpiloguePlan::key_for(product)];
  if (!plan) plan = std::make_shared<EpiloguePlan>(handle, product, workspace_);
  return (!then_relu || relu_keeps_nan(*plan, product, stream)) &&
         plan->run(product, workspace_, stream.use());
}

// cuBLASLt does not say what its ReLU makes of a NaN, and a 0 would hide that a run has diverged.
// So each algorithm is first tried with a bias of NaNs.
bool Blas::relu_keeps_nan(const EpiloguePlan& plan, const BiasedProduct& product,
                          CudaStream& stream) {
  const Array& out = product.out;
  const std::vector<std::uint64_t> kind = plan.algorithm();
  if (const auto known = keeps_nan_.find(kind); known != keeps_nan_.end()) return known->second;
  if (is_capturing()) return false;
  const Array nans = Array::empty_like(product.bias);
  check(cudaMemsetAsync(nans.data(), 0xff, nans.bytes(), stream.use()));
  if (!plan.run({product.a, product.b, nans, true, out}, workspace_, stream.use())) return false;
  // Wait first. The copy would block inside CUDA, where nothing can end a wait.
  gpu_.wait_for(stream.record());
  // The first 4 bytes are a float32, or two bfloat16 of which the second is a float32's upper half.
  float first = 0;
  check(cudaMemcpyAsync(&first, out.data(), sizeof(first), cudaMemcpyDeviceToHost, stream.use()));
  gpu_.wait_for(stream.record());
  return keeps_nan_[kind] = std::isnan(first);
}

}  // namespace lockstep::detail::cuda
