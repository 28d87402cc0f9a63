#pragma once

// Arithmetic on shapes and strides.

#include <optional>

#include <lockstep/core/shape.hpp>

namespace lockstep::detail {

/// How many elements apart the neighbours along each dimension lie.
using Strides = Shape;

inline std::int64_t product(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// False for a negative size, or sizes so large that counting their bytes could overflow.
bool is_valid(const Shape& shape);
void require_valid(const char* op, const Shape& shape);

/// Turns a dimension that may count from the end into an index below `dims`.
std::size_t resolve_dim(const char* op, std::int64_t dim, std::size_t dims);

/// Replaces a -1 in `wanted` by the size that keeps the number of elements of `current`.
Shape resolve_shape(const char* op, const Shape& wanted, const Shape& current);

Shape with_dim(const Shape& shape, std::size_t dim, std::int64_t size);
Shape without_dim(const Shape& shape, std::size_t dim);

Strides contiguous_strides(const Shape& shape);

/// The shape that both arguments stretch to, by NumPy's rule.
Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

/// Strides that show the same elements, in the same order, under another shape, if any do.
std::optional<Strides> strides_for_view(const Shape& shape, const Strides& strides,
                                        const Shape& wanted);

}  // namespace lockstep::detail
