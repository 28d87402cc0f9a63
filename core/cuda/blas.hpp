#pragma once

#include <mutex>

#include <lockstep/core/array.hpp>
#include <lockstep/core/cuda/runtime.hpp>

struct cublasContext;

namespace lockstep::detail::cuda {

/// Matrix products on one stream. cuBLAS is loaded at the first product: linking to it would cost
/// every process, those on the CPU too, about 0.2 s and 150 MB.
class Blas {
 public:
  explicit Blas(CudaStream& stream) : stream_(stream) {}

  /// out = a b, or out += a b.
  void multiply(const Array& a, const Array& b, const Array& out, bool accumulate);

 private:
  void start(Device device);

  CudaStream& stream_;
  std::mutex mutex_;
  cublasContext* handle_ = nullptr;
  Array workspace_;
};

}  // namespace lockstep::detail::cuda
