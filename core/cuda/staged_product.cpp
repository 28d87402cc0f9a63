#include <algorithm>

#include <lockstep/core/cuda/blas.hpp>
#include <lockstep/core/cuda/staged_product.hpp>
#include <lockstep/core/kernels/blas_matrix.hpp>

namespace lockstep::detail::cuda {
namespace {

/// Rounds a number of elements up to a multiple of 16 bytes.
std::int64_t padded_size(std::int64_t size, DType dtype) {
  const std::int64_t step = kBlasAlignment / element_size(dtype);
  return (size + step - 1) / step * step;
}

bool is_column_major(const Array& matrices) { return BlasMatrix<std::byte>(matrices).column_major; }

bool starts_aligned(const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data()) % kBlasAlignment == 0;
}

/// Whether each row in memory is aligned as it would be in a dense copy.
bool is_aligned_like_copy(const Array& operand) {
  const Array matrices = is_column_major(operand) ? operand.transpose(1, 2) : operand;
  const Strides& strides = matrices.strides();
  const bool is_dense = (strides[0] == 0 ? matrices.select(0, 0) : matrices).is_contiguous();
  // The bitwise or of these three is a multiple of a power of two only if each of them is.
  const std::int64_t steps =
      (matrices.size(0) > 1 ? strides[0] : 0) | strides[1] | matrices.size(2);
  return starts_aligned(matrices) && (is_dense || padded_size(steps, matrices.dtype()) == steps);
}

/// Returns the matrices, or a dense copy in the same order. Padding goes below and to the right.
Array staged_matrices(Backend& backend, const Array& matrices, bool pads) {
  const std::int64_t rows = matrices.size(1), columns = matrices.size(2);
  const Shape shape{matrices.size(0), pads ? padded_size(rows, matrices.dtype()) : rows,
                    pads ? padded_size(columns, matrices.dtype()) : columns};
  if (shape == matrices.shape() && is_aligned_like_copy(matrices)) return matrices;
  if (shape[0] > 1 && matrices.strides()[0] == 0)
    return staged_matrices(backend, matrices.slice(0, 0, 1), pads).expand(shape);
  Array copy = Array::empty(shape, matrices.dtype(), matrices.device());
  if (is_column_major(matrices))
    copy = copy.with_shape({shape[0], shape[2], shape[1]}).transpose(1, 2);
  // The kernels are fastest along the last dimension.
  const auto by_rows = [&](const Array& x) {
    return is_column_major(matrices) ? x.transpose(1, 2) : x;
  };
  backend.copy(by_rows(matrices), by_rows(copy.slice(1, 0, rows).slice(2, 0, columns)));
  if (shape[1] > rows) backend.fill(0, by_rows(copy.slice(1, rows, shape[1] - rows)));
  if (shape[2] > columns) backend.fill(0, by_rows(copy.slice(2, columns, shape[2] - columns)));
  return copy;
}

Array staged_bias(Backend& backend, const Array& bias, std::int64_t size) {
  if (!bias.defined() || (bias.size(0) == size && starts_aligned(bias))) return bias;
  Array copy = Array::empty({size}, bias.dtype(), bias.device());
  if (size > bias.size(0)) backend.fill(0, copy);
  backend.copy(bias, copy.slice(0, 0, bias.size(0)));
  return copy;
}

}  // namespace

bool pays_to_pad(const Array& a, const Array& b) {
  // A smaller product cannot make up for the launches, and a thinner one not for the bytes.
  constexpr std::int64_t kFewestMultiplications = std::int64_t{1} << 30, kShortestSide = 256;
  const auto is_ragged = [&](std::int64_t size) { return padded_size(size, a.dtype()) != size; };
  const auto row_in_memory = [](const Array& x) { return x.size(is_column_major(x) ? 1 : 2); };
  const bool uses_tensor_cores =
      a.dtype() == DType::BFloat16 || (a.dtype() == DType::Float32 && allow_tf32());
  return uses_tensor_cores && std::min({a.size(1), a.size(2), b.size(2)}) >= kShortestSide &&
         a.numel() >= kFewestMultiplications / b.size(2) &&
         (is_ragged(row_in_memory(a)) || is_ragged(row_in_memory(b)) || is_ragged(b.size(2)));
}

bool needs_staging(const Array& a, const Array& b, const Array& bias, const Array& out) {
  return !is_aligned_like_copy(a) || !is_aligned_like_copy(b) || !starts_aligned(bias) ||
         !starts_aligned(out);
}

void multiply_staged(Backend& backend, const Array& a, const Array& b, const Array& bias,
                     bool then_relu, const Array& out, bool pads) {
  const Array left = staged_matrices(backend, a, pads);
  const Array right = staged_matrices(backend, b, pads);
  const Shape shape{out.size(0), left.size(1), right.size(2)};
  const bool writes_out = shape == out.shape() && starts_aligned(out);
  const Array result = writes_out ? out : Array::empty(shape, out.dtype(), out.device());
  backend.matmul(left, right, staged_bias(backend, bias, shape[2]), then_relu, result);
  if (!writes_out) backend.copy(result.slice(1, 0, out.size(1)).slice(2, 0, out.size(2)), out);
}

}  // namespace lockstep::detail::cuda
