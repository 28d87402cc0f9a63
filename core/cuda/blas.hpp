#pragma once

#include <mutex>

#include <lockstep/core/array.hpp>
#include <lockstep/core/cuda/runtime.hpp>

struct cublasContext;

namespace lockstep::detail::cuda {

/// Matrix products on one GPU, through cuBLAS. The library is loaded at the first product. Linking
/// to it would cost every process about 0.2 s and 150 MB, even one that uses only the CPU.
class Blas {
 public:
  /// Queues out = a b on `stream`, or out += a b if `accumulate` is true. All streams share one
  /// workspace, so products on different streams must not run at the same time.
  void multiply(const Array& a, const Array& b, const Array& out, bool accumulate,
                CudaStream& stream);

 private:
  cublasContext* handle_for(CudaStream& stream, Device device);

  std::mutex mutex_;
  cublasContext* handle_ = nullptr;
  const CudaStream* stream_ = nullptr;
  Array workspace_;
};

}  // namespace lockstep::detail::cuda
