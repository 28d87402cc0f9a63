// The simulated cuBLASLt. It runs products with a bias, and checks that each keeps the promises
// that were made when its algorithm was chosen. LOCKSTEP_SIM_CUBLASLT makes it less obliging, in
// the ways that the real library may be.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include <cublasLt.h>

#include "cublas.hpp"

namespace sim::lt {
namespace {

struct Layout {
  cudaDataType type;
  std::int64_t rows, columns, ld;
};

struct Description {
  cublasComputeType_t precision;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};  ///< Of A, B, C and D.
};

/// An algorithm relies on all that it was promised.
struct Algorithm {
  Preference promised;
  std::uint64_t bias_alignment;
  std::size_t problem;  ///< From `fingerprint`.
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class T, class Opaque>
T& as(Opaque* descriptor) {
  return *reinterpret_cast<T*>(descriptor);
}

template <class T>
cublasStatus_t assign(T& attribute, const void* value, std::size_t bytes) {
  if (bytes != sizeof(T)) fault("a cuBLASLt attribute has the wrong size");
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

bool is_in_mode(std::string_view mode) {
  const char* chosen = std::getenv("LOCKSTEP_SIM_CUBLASLT");
  return chosen != nullptr && mode == chosen;
}

Matrix matrix(const void* data, cublasLtMatrixLayout_t descriptor, cublasOperation_t op) {
  const auto [type, rows, columns, ld] = as<Layout>(descriptor);
  return op == CUBLAS_OP_N ? Matrix{data, type, op, rows, columns, ld, 0}
                           : Matrix{data, type, op, columns, rows, ld, 0};
}

/// Checks that the matrices fit together, and returns a hash of all but the addresses.
std::size_t fingerprint(const Description& description, const Matrix& a, const Matrix& b,
                        const Matrix& d) {
  if (a.columns != b.rows || a.rows != d.rows || b.columns != d.columns)
    fault("cuBLASLt was given layouts that do not multiply");
  std::size_t hash = std::size_t{description.precision} * 1009 + description.epilogue;
  for (const Matrix& m : {a, b, d}) {
    for (const std::int64_t number :
         {std::int64_t{m.type}, std::int64_t{m.op}, m.rows, m.columns, m.ld})
      hash = hash * 1000003 + number;
  }
  return hash;
}

std::uint64_t alignment_of(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 256;
  return bits & -bits;
}

}  // namespace
}  // namespace sim::lt

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t ld) {
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new sim::lt::Layout{
      type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), ld});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete reinterpret_cast<sim::lt::Layout*>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description,
                                        cublasComputeType_t precision, cudaDataType scale_type) {
  if (scale_type != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  *description = reinterpret_cast<cublasLtMatmulDesc_t>(new sim::lt::Description{precision});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  delete reinterpret_cast<sim::lt::Description*>(description);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  namespace lt = sim::lt;
  auto& own = lt::as<lt::Description>(description);
  switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return lt::assign(own.op_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return lt::assign(own.op_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return lt::assign(own.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return lt::assign(own.bias, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = reinterpret_cast<cublasLtMatmulPreference_t>(new sim::lt::Preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  delete reinterpret_cast<sim::lt::Preference*>(preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, std::size_t bytes) {
  namespace lt = sim::lt;
  auto& own = lt::as<lt::Preference>(preference);
  switch (name) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return lt::assign(own.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return lt::assign(own.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
      return lt::assign(own.alignments[0], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
      return lt::assign(own.alignments[1], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
      return lt::assign(own.alignments[2], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return lt::assign(own.alignments[3], value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t results[], int* found) {
  namespace lt = sim::lt;
  *found = 0;
  if (lt::is_in_mode("no-algorithm")) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto& own = lt::as<lt::Description>(description);
  const lt::Algorithm algorithm{
      lt::as<lt::Preference>(preference), lt::alignment_of(own.bias),
      lt::fingerprint(own, lt::matrix(nullptr, a, own.op_a), lt::matrix(nullptr, b, own.op_b),
                      lt::matrix(nullptr, d, CUBLAS_OP_N))};
  results[0] = {};
  results[0].workspaceSize = algorithm.promised.workspace_bytes;
  std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, std::size_t workspace_bytes, cudaStream_t stream) {
  namespace lt = sim::lt;
  using Relu = sim::Product::Relu;
  const auto& own = lt::as<lt::Description>(description);
  const bool has_relu = own.epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
  if (c != d || c_layout != d_layout || (!has_relu && own.epilogue != CUBLASLT_EPILOGUE_BIAS))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  // A real library has several algorithms, which need not agree. So only some products drop a NaN.
  const bool drops_nan =
      lt::is_in_mode("drops-nan") && lt::matrix(d, d_layout, CUBLAS_OP_N).rows > 16;
  const Relu relu = drops_nan ? Relu::DropsNan : Relu::KeepsNan;
  const sim::Product product{
      {lt::as<cublasContext>(handle).device, stream, workspace, workspace_bytes},
      lt::matrix(a, a_layout, own.op_a),
      lt::matrix(b, b_layout, own.op_b),
      lt::matrix(d, d_layout, CUBLAS_OP_N),
      1,
      own.precision,
      *static_cast<const float*>(alpha),
      *static_cast<const float*>(beta),
      own.bias,
      has_relu ? relu : Relu::None};

  lt::Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof(algorithm));
  const auto& [promised, bias_alignment, problem] = algorithm;
  if (problem != lt::fingerprint(own, product.a, product.b, product.c))
    sim::fault("a cuBLASLt algorithm was chosen for another product");
  if (own.bias == nullptr) sim::fault("an epilogue was given no bias");
  const std::array alignments{lt::alignment_of(a), lt::alignment_of(b), lt::alignment_of(c),
                              lt::alignment_of(d)};
  if (!std::ranges::equal(alignments, promised.alignments, std::ranges::greater_equal()) ||
      lt::alignment_of(own.bias) < bias_alignment)
    sim::fault("cuBLASLt was given an address with less alignment than it was promised");
  if (workspace_bytes < promised.workspace_bytes)
    sim::fault("cuBLASLt was given less workspace than it was promised");
  if ((promised.reductions & ~std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) != 0)
    sim::fault("cuBLASLt was allowed to round its partial sums");
  return sim::gemm(product);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
