#pragma once

#include <mutex>

#include <lockstep/core/array.hpp>
#include <lockstep/core/cuda/runtime.hpp>

struct cublasContext;

namespace lockstep::detail::cuda {

/// Matrix products on one GPU. cuBLAS is loaded at the first product: linking to it would cost
/// every process, those on the CPU too, about 0.2 s and 150 MB.
class Blas {
 public:
  /// out = a b, or out += a b. All streams share one workspace, so their work must not overlap.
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
