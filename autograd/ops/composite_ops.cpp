// Ops that are made of other ops or kernels, and need no backward rule of their own.

#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

Tensor require_bool(const char* op, const Tensor& x) {
  if (array_of(op, x).dtype() != DType::Bool)
    fail("[{}] needs bool tensors, not {}", op, x.dtype());
  return x;
}

/// Keeps the elements of `x` on one side of a diagonal, and sets the others to 0.
Tensor triangle(const char* op, const Tensor& x, std::int64_t diagonal, bool is_lower) {
  if (array_of(op, x).dim() < 2) fail("[{}] shape {} has fewer than two dimensions", op, x.shape());
  if (x.numel() == 0) return x.clone();
  // The mask is constant along each diagonal, so one number for each diagonal is enough. Each row
  // of the mask views those numbers from one position earlier than the row above.
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  const std::int64_t boundary =
      std::clamp(std::clamp(diagonal, -rows, columns) + rows - (is_lower ? 0 : 1), std::int64_t{0},
                 rows + columns - 1);
  const Array keeps = kernels::full({rows + columns - 1}, !is_lower, x.dtype(), x.device());
  kernels::fill(is_lower, keeps.slice(0, 0, boundary));
  const auto keep =
      [mask = keeps.with_layout({{rows, columns}, {-1, 1}, rows - 1})](const Array& all) {
        Array kept = Array::empty_like(all);
        kernels::map({functors::Where{}}, all.dtype(), {mask, all, Scalar(0)}, kept);
        return kept;
      };
  return record_linear(op, x, keep, keep);
}

}  // namespace

Tensor operator&(const Tensor& a, const Tensor& b) {
  return require_bool("&", a) * require_bool("&", b);
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  return require_bool("|", a) + require_bool("|", b);
}
Tensor operator~(const Tensor& x) { return require_bool("~", x) == false; }

// NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
Tensor isnan(const Tensor& x) { return x != x; }
Tensor isfinite(const Tensor& x) { return (x < INFINITY) & (x > -INFINITY); }

// These compare with `false`, because comparing a bool tensor with 0 would convert it to int64.
Tensor Tensor::any() const { return (*this != false).sum() != 0; }
Tensor Tensor::all() const { return (*this == false).sum() == 0; }

bool equal(const Tensor& a, const Tensor& b) {
  return array_of("equal", a).shape() == array_of("equal", b).shape() && (a != b).sum().item() == 0;
}

bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options) {
  const Tensor x = wrap(array_of("allclose", a)).to(DType::Float64);
  const Tensor y = wrap(array_of("allclose", b)).to(DType::Float64);
  broadcast_shapes("allclose", x.shape(), y.shape());
  const Tensor gap = abs(x - y);
  Tensor close = (x == y) | ((gap < INFINITY) & (gap <= options.atol + options.rtol * abs(y)));
  if (options.equal_nan) close = close | (isnan(x) & isnan(y));
  return close.all().item() != 0;
}

Tensor Tensor::masked_fill(const Tensor& mask, Scalar value) const {
  const Array& array = array_of("masked_fill", *this);
  if (!broadcasts_to(require_bool("masked_fill", mask).shape(), array.shape())) {
    fail("[masked_fill] the mask's shape {} does not broadcast to {}", mask.shape(), array.shape());
  }
  kernels::require_fits("masked_fill", value, array.dtype());
  if (is_floating_point(array.dtype())) return where(mask, value.real(), *this);
  return where(mask, full({}, value, {array.dtype(), array.device()}), *this);
}

Tensor Tensor::tril(std::int64_t diagonal) const { return triangle("tril", *this, diagonal, true); }
Tensor Tensor::triu(std::int64_t diagonal) const {
  return triangle("triu", *this, diagonal, false);
}

Tensor Tensor::squeeze() const {
  Shape shape;
  for (const std::int64_t size : array_of("squeeze", *this).shape()) {
    if (size != 1) shape.push_back(size);
  }
  return view(shape);
}

std::vector<Tensor> Tensor::split_with_sizes(const std::vector<std::int64_t>& sizes,
                                             std::int64_t dim) const {
  const Array& array = array_of("split", *this);
  const std::int64_t length = array.size(resolve_dim("split", dim, array.dim()));
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > length - start) break;
    parts.push_back(slice(dim, start, start + size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != length) {
    fail("[split] the sizes must be 0 or more, and add up to the {} of dimension {}", length, dim);
  }
  return parts;
}

std::vector<Tensor> Tensor::split(std::int64_t size, std::int64_t dim) const {
  const Array& array = array_of("split", *this);
  const std::int64_t length = array.size(resolve_dim("split", dim, array.dim()));
  if (size < 1) fail("[split] the size is {}; it must be 1 or more", size);
  std::vector<std::int64_t> sizes(length / size, size);
  if (length % size != 0 || length == 0) sizes.push_back(length % size);
  return split_with_sizes(sizes, dim);
}

std::vector<Tensor> Tensor::chunk(std::int64_t count, std::int64_t dim) const {
  if (count < 1) fail("[chunk] the count is {}; it must be 1 or more", count);
  if (size(dim) == 0) return split_with_sizes(std::vector<std::int64_t>(count, 0), dim);
  return split((size(dim) - 1) / count + 1, dim);
}

}  // namespace lockstep
