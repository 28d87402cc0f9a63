#pragma once

#include <memory>
#include <vector>

#include <lockstep/core/cuda/cublas.hpp>

namespace lockstep::detail::cuda {

/// The arguments of out = a b + bias, followed by ReLU if `then_relu`. They are as
/// `Backend::matmul` takes them.
struct BiasedProduct {
  const Array &a, &b, &bias;
  bool then_relu;
  const Array& out;
};

/// How cuBLASLt computes products of one shape. It applies the bias and ReLU while it stores the
/// result, in what it calls an epilogue.
class EpiloguePlan {
 public:
  /// Whether the dtypes and the sizes are such that a plan may exist.
  static bool may_suit(const BiasedProduct& product);
  /// Products with equal keys can share a plan.
  static std::vector<std::int64_t> key_for(const BiasedProduct& product);

  /// Takes the first algorithm that cuBLASLt suggests, and times none, so runs repeat their bits.
  EpiloguePlan(cublasHandle_t handle, const BiasedProduct& product, const Array& workspace);

  /// Identifies the chosen algorithm, which plans for other shapes may share.
  std::vector<std::uint64_t> algorithm() const {
    return {std::begin(choice_.algo.data), std::end(choice_.algo.data)};
  }

  /// Queues the product on `stream`. Returns false instead if cuBLASLt has no algorithm for it.
  bool run(const BiasedProduct& product, const Array& workspace, cudaStream_t stream) const;

 private:
  template <class T>
  using Owned = std::unique_ptr<T, cublasStatus_t (*)(T*)>;

  static Owned<cublasLtMatrixLayoutOpaque_t> layout_of(const Array& matrix);
  static Owned<cublasLtMatmulDescOpaque_t> operation_for(DType dtype);
  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) const;

  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDescOpaque_t> operation_;
  Owned<cublasLtMatrixLayoutOpaque_t> first_, second_, out_;
  cublasLtMatmulHeuristicResult_t choice_{};
  bool has_algorithm_ = false;
};

}  // namespace lockstep::detail::cuda
