#pragma once

// A kernel that works along one dimension sees its array as [outer, n, inner].

#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail::kernels {

/// Collapses `shape` to [outer, n, inner], where n covers the dimensions [first, last).
inline Shape shape_as_3d(const Shape& shape, std::size_t first, std::size_t last) {
  Shape parts{1, 1, 1};
  for (std::size_t d = 0; d < shape.size(); ++d) parts[(d >= first) + (d >= last)] *= shape[d];
  return parts;
}

/// Returns `in` as a contiguous [outer, n, inner], where n covers the dimensions [first, last).
inline Array as_3d(const Array& in, std::size_t first, std::size_t last) {
  const Shape parts = shape_as_3d(in.shape(), first, last);
  return in.is_contiguous() ? in.with_shape(parts) : clone(in).with_shape(parts);
}

}  // namespace lockstep::detail::kernels
