#pragma once

// Arithmetic on shapes and strides. Where a function takes `op`, that is the name which opens its
// error message.

#include <optional>

#include <lockstep/core/shape.hpp>

namespace lockstep::detail {

/// For each dimension, the distance in elements from one index to the next.
using Strides = Shape;

/// The number of elements in an array of that shape.
inline std::int64_t product(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// Returns false if a size is negative, or if the shape is so large that its size in bytes could
/// overflow.
bool is_valid(const Shape& shape);
/// Throws unless `is_valid(shape)`.
void require_valid(const char* op, const Shape& shape);

/// Turns `dim`, which counts from the end if negative, into an index below `dims`. Throws if it is
/// out of range.
std::size_t resolve_dim(const char* op, std::int64_t dim, std::size_t dims);

/// Returns `wanted` with its -1, if any, replaced by the size that gives it as many elements as
/// `current`. Throws if the numbers of elements cannot match.
Shape resolve_shape(const char* op, const Shape& wanted, const Shape& current);

/// Returns `shape` with a new dimension of that size inserted at position `dim`.
Shape insert_dim(const Shape& shape, std::size_t dim, std::int64_t size);
/// Returns `shape` with dimension `dim` removed.
Shape remove_dim(const Shape& shape, std::size_t dim);

/// The strides of a row-major array with no gaps.
Strides contiguous_strides(const Shape& shape);

/// The shape that `a` and `b` both broadcast to, by NumPy's rule. Throws if there is none.
Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b);
/// Whether an array of shape `from` can be broadcast to exactly the shape `to`.
bool broadcasts_to(const Shape& from, const Shape& to);

/// Finds the strides that view the same elements, in the same order, with the shape `wanted`.
/// Returns nothing if there are none, in which case a reshape must copy.
std::optional<Strides> strides_for_view(const Shape& shape, const Strides& strides,
                                        const Shape& wanted);

}  // namespace lockstep::detail
