#pragma once

/// \file
/// `Size2`, a size along the two dimensions of an image.

#include <cstdint>

namespace lockstep {

/// A kernel size, stride, padding or dilation. Write one number for both dimensions, or
/// `{height, width}`.
struct Size2 {
  /// Uses the same number for the height and the width.
  constexpr Size2(std::int64_t both) : height(both), width(both) {}
  /// Uses one number for each dimension.
  constexpr Size2(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}
  /// Compares both numbers.
  constexpr bool operator==(const Size2&) const = default;

  std::int64_t height;  ///< The number for dimension 2 of [N, C, H, W].
  std::int64_t width;   ///< The number for dimension 3.
};

}  // namespace lockstep
