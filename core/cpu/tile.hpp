#pragma once

// A tile is a rectangle of elements that is small enough to stay in the L1 cache.

#include <cstdint>

namespace lockstep::detail::cpu {

constexpr std::int64_t kTileBytes = 16 << 10;

struct TileSize {
  std::int64_t rows, columns;
};

/// The distances, in elements, from one row to the next and from one column to the next.
struct TileStrides {
  bool is_transposed() const { return row == 1 && column > 1; }

  std::int64_t row, column;
};

/// Copies a tile of elements that have 1, 2, 4 or 8 bytes. The two tiles must not overlap. It is
/// vectorised if `out` has contiguous rows, and `in` has too, or is broadcast, or is transposed.
void copy_tile(std::int64_t element_bytes, TileSize size, const void* in, TileStrides in_strides,
               void* out, TileStrides out_strides);

}  // namespace lockstep::detail::cpu
