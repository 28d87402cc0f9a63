#include <algorithm>

#include <lockstep/core/cuda/padded_product.hpp>
#include <lockstep/core/kernels/blas_matrix.hpp>

namespace lockstep::detail::cuda {
namespace {

/// Rounds a number of elements up to a multiple of 16 bytes.
std::int64_t padded_size(std::int64_t size, DType dtype) {
  const std::int64_t step = 16 / element_size(dtype);
  return (size + step - 1) / step * step;
}

bool is_column_major(const Array& matrices) { return BlasMatrix<std::byte>(matrices).column_major; }

/// Returns the matrices with zeros added below and to the right, in the same order in memory.
Array padded_matrices(Backend& backend, const Array& matrices) {
  const std::int64_t rows = matrices.size(1), columns = matrices.size(2);
  const Shape shape{matrices.size(0), padded_size(rows, matrices.dtype()),
                    padded_size(columns, matrices.dtype())};
  if (shape == matrices.shape()) return matrices;
  if (is_column_major(matrices))
    return padded_matrices(backend, matrices.transpose(1, 2)).transpose(1, 2);
  Array padded = Array::empty(shape, matrices.dtype(), matrices.device());
  backend.copy(matrices, padded.slice(1, 0, rows).slice(2, 0, columns));
  if (shape[1] > rows) backend.fill(0, padded.slice(1, rows, shape[1] - rows));
  if (shape[2] > columns) backend.fill(0, padded.slice(2, columns, shape[2] - columns));
  return padded;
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

void multiply_padded(Backend& backend, const Array& a, const Array& b, const Array& bias,
                     bool then_relu, const Array& out) {
  const Array left = padded_matrices(backend, a);
  const Array right = padded_matrices(backend, b);
  const Shape shape{out.size(0), left.size(1), right.size(2)};
  if (shape == out.shape()) return backend.matmul(left, right, bias, then_relu, out);

  Array padded_bias;
  if (bias.defined()) {
    padded_bias = Array::empty({shape[2]}, bias.dtype(), bias.device());
    backend.fill(0, padded_bias);
    backend.copy(bias, padded_bias.slice(0, 0, bias.size(0)));
  }
  const Array result = Array::empty(shape, out.dtype(), out.device());
  backend.matmul(left, right, padded_bias, then_relu, result);
  backend.copy(result.slice(1, 0, out.size(1)).slice(2, 0, out.size(2)), out);
}

}  // namespace lockstep::detail::cuda
