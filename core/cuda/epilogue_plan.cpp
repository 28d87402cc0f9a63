#include <algorithm>

#include <lockstep/core/cuda/blas.hpp>
#include <lockstep/core/cuda/epilogue_plan.hpp>

namespace lockstep::detail::cuda {

bool EpiloguePlan::may_suit(const BiasedProduct& product) {
  const auto& [a, b, bias, then_relu, out] = product;
  const auto suits = [dtype = out.dtype()](const Array* array) {
    return array->dtype() == dtype && array->numel() <= INT32_MAX;
  };
  // cuBLASLt 12.0 has faults with very long dimensions, and with gaps between 16-bit rows.
  const auto is_safe = [](const Array& matrix) {
    constexpr std::int64_t kLongDimension = std::int64_t{65535} * 32;
    return std::max(matrix.size(1), matrix.size(2)) < kLongDimension &&
           (matrix.dtype() != DType::BFloat16 || matrix.is_contiguous() ||
            matrix.transpose(1, 2).is_contiguous());
  };
  return is_safe(a) && is_safe(b) && out.dtype() != DType::Float64 && out.size(0) == 1 &&
         out.size(2) > 1 && a.size(2) > 1 &&
         std::ranges::all_of(std::initializer_list<const Array*>{&a, &b, &bias, &out}, suits);
}

std::vector<std::int64_t> EpiloguePlan::key_for(const BiasedProduct& product) {
  const auto& [a, b, bias, then_relu, out] = product;
  return {type_of(a), precision_for(a.dtype()), then_relu ? 1 : 0, a.size(1),      a.size(2),
          b.size(2),  a.strides()[1],           a.strides()[2],    b.strides()[1], b.strides()[2]};
}

/// A layout describes a matrix as it is stored, before any transpose.
auto EpiloguePlan::layout_of(const Array& matrix) -> Owned<cublasLtMatrixLayoutOpaque_t> {
  const BlasMatrix<std::byte> stored(matrix);
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublas().cublasLtMatrixLayoutCreate(
                 &layout, type_of(matrix), matrix.size(stored.column_major ? 1 : 2),
                 matrix.size(stored.column_major ? 2 : 1), stored.pitch),
             "describe a matrix");
  return {layout, cublas().cublasLtMatrixLayoutDestroy};
}

auto EpiloguePlan::operation_for(DType dtype) -> Owned<cublasLtMatmulDescOpaque_t> {
  cublasLtMatmulDesc_t operation = nullptr;
  check_blas(cublas().cublasLtMatmulDescCreate(&operation, precision_for(dtype), CUDA_R_32F),
             "describe a product");
  return {operation, cublas().cublasLtMatmulDescDestroy};
}

template <class T>
void EpiloguePlan::set(cublasLtMatmulDescAttributes_t name, T value) const {
  check_blas(cublas().cublasLtMatmulDescSetAttribute(operation_.get(), name,
                                                     static_cast<const void*>(&value), sizeof(T)),
             "describe a product");
}

// A cuBLAS handle contains a cuBLASLt handle, and NVIDIA allows the cast.
EpiloguePlan::EpiloguePlan(cublasHandle_t handle, const BiasedProduct& product,
                           const Array& workspace)
    : handle_(reinterpret_cast<cublasLtHandle_t>(handle)),
      operation_(operation_for(product.a.dtype())),
      first_(layout_of(product.b)),
      second_(layout_of(product.a)),
      out_(layout_of(product.out)) {
  set(CUBLASLT_MATMUL_DESC_TRANSA, transpose_flag(BlasMatrix<std::byte>(product.b)));
  set(CUBLASLT_MATMUL_DESC_TRANSB, transpose_flag(BlasMatrix<std::byte>(product.a)));
  set(CUBLASLT_MATMUL_DESC_EPILOGUE,
      product.then_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
  // The heuristic takes the bias's alignment from its address, so it gets one with no more than
  // that.
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, workspace.data() + kBlasAlignment);

  cublasLtMatmulPreference_t made = nullptr;
  check_blas(cublas().cublasLtMatmulPreferenceCreate(&made), "start a search");
  const Owned<cublasLtMatmulPreferenceOpaque_t> preference(
      made, cublas().cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check_blas(cublas().cublasLtMatmulPreferenceSetAttribute(made, name, &value, sizeof(value)),
               "limit a search");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         static_cast<std::uint64_t>(workspace_bytes_for(product.a)));
  // The other schemes keep partial sums in the output's dtype.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(name, kBlasAlignment);

  int found = 0;
  const cublasStatus_t status = cublas().cublasLtMatmulAlgoGetHeuristic(
      handle_, operation_.get(), first_.get(), second_.get(), out_.get(), out_.get(), made, 1,
      &choice_, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED)
    check_blas(status, "choose an algorithm (LOCKSTEP_NO_CUBLASLT=1 avoids that)");
  has_algorithm_ =
      status == CUBLAS_STATUS_SUCCESS && found > 0 && choice_.state == CUBLAS_STATUS_SUCCESS;
}

bool EpiloguePlan::run(const BiasedProduct& product, const Array& workspace,
                       cudaStream_t stream) const {
  if (!has_algorithm_) return false;
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data());
  const float one = 1;
  const float zero = 0;
  const cublasStatus_t status = cublas().cublasLtMatmul(
      handle_, operation_.get(), &one, product.b.data(), first_.get(), product.a.data(),
      second_.get(), &zero, product.out.data(), out_.get(), product.out.data(), out_.get(),
      &choice_.algo, workspace.data(), workspace.bytes(), stream);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check_blas(status, "multiply with a bias (LOCKSTEP_NO_CUBLASLT=1 avoids that)");
  return true;
}

}  // namespace lockstep::detail::cuda
