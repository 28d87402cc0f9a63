#pragma once

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/tile.hpp>
#include <lockstep/core/kernels/joint_layout.hpp>

namespace lockstep::detail::cpu {

/// Walks several arrays of the same shape together, one tile at a time. A tile is a small rectangle
/// in two of their dimensions. The first array is the output, and is walked in its order in memory.
class StridedLoop {
 public:
  using PerArray = JointLayout::PerArray;

  /// No tile has more than `kTileBytes` if its elements have `element_bytes`.
  StridedLoop(std::initializer_list<const Array*> arrays, std::int64_t element_bytes);

  /// Returns how the tiles of that array lie in memory.
  TileStrides strides(int array) const {
    return {layout_.strides[1][array], layout_.strides[0][array]};
  }

  /// Calls `body(offsets, size)` for the tiles from `begin` up to `end`, with the offset of the
  /// tile's first element in each array.
  template <class Body>
  void for_each_tile(std::int64_t begin, std::int64_t end, const Body& body) const {
    if (tiles_ == 1) return body(PerArray{}, tile_);
    const std::int64_t columns = layout_.sizes[0];
    const std::int64_t rows = layout_.sizes[1];
    for (std::int64_t tile = begin; tile < end; ++tile) {
      const std::int64_t column = tile % across_ * tile_.columns;
      const std::int64_t row = tile / across_ % down_ * tile_.rows;
      const std::int64_t plane = tile / across_ / down_;
      body(layout_.offsets_of((plane * rows + row) * columns + column),
           TileSize{std::min(tile_.rows, rows - row), std::min(tile_.columns, columns - column)});
    }
  }

  /// Calls `body(begin, end)` on ranges of tiles, from several threads if there is enough work.
  template <class Body>
  void in_parallel(const Body& body) const {
    parallel_for(tiles_, tiles_ == 1 ? 1 : layout_.count / tiles_, body);
  }

 private:
  void order_dimensions();

  JointLayout layout_;  ///< A tile's columns are its dimension 0, and its rows are dimension 1.
  TileSize tile_{};
  std::int64_t across_ = 1, down_ = 1, tiles_ = 1;  ///< Numbers of tiles.
};

}  // namespace lockstep::detail::cpu
