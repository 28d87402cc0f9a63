#include <cublas_v2.h>

#include <lockstep/core/blas_matrix.hpp>
#include <lockstep/core/cuda/blas.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/library.hpp>

namespace lockstep::detail::cuda {
namespace {

struct Cublas {
  // The build's own copy if it is still there, else one that the system knows.
  os::Library library{{LOCKSTEP_CUBLAS_PATH, message("libcublas.so.{}", CUBLAS_VER_MAJOR)}};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define LOCKSTEP_LOAD(name) decltype(&::name) name = library.find<decltype(::name)>(#name)
  LOCKSTEP_LOAD(cublasCreate_v2);
  LOCKSTEP_LOAD(cublasSetStream_v2);
  LOCKSTEP_LOAD(cublasSetWorkspace_v2);
  LOCKSTEP_LOAD(cublasSgemm_v2_64);
  LOCKSTEP_LOAD(cublasDgemm_v2_64);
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

}  // namespace

void Blas::start(Device device) {
  constexpr std::int64_t kWorkspaceBytes = 32 << 20;  // What NVIDIA advises from Hopper on.
  workspace_ = Array::empty({kWorkspaceBytes}, DType::UInt8, device);
  cudaStream_t stream = stream_.use();
  cublasHandle_t handle = nullptr;
  check_blas(cublas().cublasCreate_v2(&handle), "start");
  // In this order: setting the stream discards the workspace.
  check_blas(cublas().cublasSetStream_v2(handle, stream), "take its stream");
  check_blas(cublas().cublasSetWorkspace_v2(handle, workspace_.data(), kWorkspaceBytes),
             "take its workspace");
  handle_ = handle;
}

void Blas::multiply(const Array& a, const Array& b, const Array& out, bool accumulate) {
  const std::scoped_lock lock(mutex_);
  if (handle_ == nullptr) start(out.device());
  stream_.use();
  const auto call = [&]<class T>(auto gemm, T zero) {
    // cuBLAS is column-major, and so reads a row-major matrix as its transpose. It is therefore
    // asked for outᵀ = bᵀ aᵀ, which in memory is the row-major out.
    const BlasMatrix<T> first(b);
    const BlasMatrix<T> second(a);
    const auto flag = [](const BlasMatrix<T>& m) {
      return m.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    const T one = 1;
    check_blas(gemm(handle_, flag(first), flag(second), out.size(1), out.size(0), a.size(1), &one,
                    first.data, first.pitch, second.data, second.pitch, accumulate ? &one : &zero,
                    out.data<T>(), out.size(1)),
               "multiply");
  };
  if (out.dtype() == DType::Float32) {
    call(cublas().cublasSgemm_v2_64, float{});
  } else {
    call(cublas().cublasDgemm_v2_64, double{});
  }
}

}  // namespace lockstep::detail::cuda
