#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/cuda/runtime.hpp>

struct cublasContext;

namespace lockstep::detail::cuda {

struct BiasedProduct;
class EpiloguePlan;

/// The address of every operand must be a multiple of this many bytes.
constexpr std::uint32_t kBlasAlignment = 16;

/// Matrix products on one GPU, through cuBLAS. The library is loaded at the first product. Linking
/// to it would cost every process about 0.2 s and 150 MB, even one that uses only the CPU.
class Blas {
 public:
  explicit Blas(const Gpu& gpu) : gpu_(gpu) {}

  /// Queues out = a b on `stream`, or out += a b if `accumulate` is true. All streams share one
  /// workspace, so products on different streams must not run at the same time.
  void multiply(const Array& a, const Array& b, const Array& out, bool accumulate,
                CudaStream& stream);
  /// Queues all of `Backend::matmul` as one call of cuBLASLt. Returns false if that cannot be done.
  bool try_multiply_with_bias(const Array& a, const Array& b, const Array& bias, bool then_relu,
                              const Array& out, CudaStream& stream);

 private:
  cublasContext* handle_for(CudaStream& stream, const Array& a);
  bool relu_keeps_nan(const EpiloguePlan& plan, const BiasedProduct& product, CudaStream& stream);

  const Gpu& gpu_;
  std::mutex mutex_;
  cublasContext* handle_ = nullptr;
  const CudaStream* stream_ = nullptr;
  Array workspace_;
  std::int64_t offered_bytes_ = 0;  ///< How much of the workspace the handle may use.
  std::map<std::vector<std::int64_t>, std::shared_ptr<const EpiloguePlan>> plans_;
  std::map<std::vector<std::uint64_t>, bool> keeps_nan_;  ///< By cuBLASLt's algorithm.
};

}  // namespace lockstep::detail::cuda
