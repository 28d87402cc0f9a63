#include <lockstep/core/geometry.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

bool is_valid(const Shape& shape) {
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    // A size of 0 counts as 1 here. The array is then empty, but its strides are still products of
    // the other sizes, and must not overflow.
    if (size < 0 || __builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count)) {
      return false;
    }
  }
  return count <= kMaxElements;
}

void require_valid(const char* op, const Shape& shape) {
  if (!is_valid(shape)) fail("[{}] the shape {} has a negative size or is too large", op, shape);
}

std::size_t resolve_dim(const char* op, std::int64_t dim, std::size_t dims) {
  const auto count = static_cast<std::int64_t>(dims);
  if (count == 0) fail("[{}] dimension {} was asked of a tensor that has none", op, dim);
  if (dim < -count || dim >= count) {
    fail("[{}] dimension {} is out of range; it must lie in [{}, {}]", op, dim, -count, count - 1);
  }
  return dim < 0 ? dim + count : dim;
}

Shape resolve_shape(const char* op, const Shape& wanted, const Shape& current) {
  Shape shape = wanted;
  const std::size_t unknown = std::ranges::find(shape, -1) - shape.begin();
  if (unknown < shape.size()) shape[unknown] = 1;
  if (!is_valid(shape)) fail("[{}] {} is not a shape; only one size may be -1", op, wanted);
  if (unknown < shape.size()) {
    if (product(shape) == 0) fail("[{}] the -1 in {} is ambiguous beside a 0", op, wanted);
    shape[unknown] = product(current) / product(shape);
  }
  if (product(shape) != product(current)) {
    fail("[{}] the {} elements of shape {} do not fill shape {}", op, product(current), current,
         wanted);
  }
  return shape;
}

Shape insert_dim(const Shape& shape, std::size_t dim, std::int64_t size) {
  Shape result;
  for (std::size_t d = 0; d <= shape.size(); ++d) {
    if (d == dim) result.push_back(size);
    if (d < shape.size()) result.push_back(shape[d]);
  }
  return result;
}

Shape remove_dim(const Shape& shape, std::size_t dim) {
  Shape result;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (d != dim) result.push_back(shape[d]);
  }
  return result;
}

Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<std::int64_t>(shape[d], 1);
  }
  return strides;
}

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const std::size_t lead = result.size() - shorter.size();
  for (std::size_t d = 0; d < shorter.size(); ++d) {
    std::int64_t& size = result[lead + d];
    if (size == 1) size = shorter[d];
    if (shorter[d] != size && shorter[d] != 1) {
      fail("[{}] shapes {} and {} do not broadcast; from the right, sizes must be equal or 1", op,
           a, b);
    }
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t size, std::int64_t goal) { return size == goal || size == 1; });
}

std::optional<Strides> strides_for_view(const Shape& shape, const Strides& strides,
                                        const Shape& wanted) {
  Strides result = contiguous_strides(wanted);
  if (product(shape) == 0) return result;

  // Work outwards from the innermost dimension. A run is a group of old dimensions whose elements
  // are evenly spaced, and each new dimension must fit within one run. When the run is too short,
  // add the next old dimension to it. If that breaks the spacing, no view exists.
  std::size_t unused_dims = shape.size();
  std::int64_t run_length = 1;
  std::int64_t run_stride = 1;
  for (std::size_t d = wanted.size(); d-- > 0;) {
    while (run_length % wanted[d] != 0) {
      const std::size_t old = --unused_dims;
      if (shape[old] == 1) continue;
      if (run_length == 1) run_stride = strides[old];
      if (strides[old] != run_stride * run_length) return std::nullopt;
      run_length *= shape[old];
    }
    result[d] = run_stride;
    run_stride *= wanted[d];
    run_length /= wanted[d];
  }
  return result;
}

}  // namespace lockstep::detail
