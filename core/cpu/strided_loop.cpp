#include <utility>

#include <lockstep/core/cpu/strided_loop.hpp>

namespace lockstep::detail::cpu {

StridedLoop::StridedLoop(std::initializer_list<const Array*> arrays, std::int64_t element_bytes)
    : layout_(arrays) {
  if (layout_.dims < 2) layout_.sizes[1] = 1;
  order_dimensions();
  const std::int64_t columns = layout_.sizes[0];
  const std::int64_t rows = layout_.sizes[1];
  tile_ = {rows, columns};
  if (layout_.dims <= 2 && layout_.count * element_bytes <= kTileBytes) return;

  // A transposed array is read down the columns, so a tile must be tall enough to use whole cache
  // lines of it. Otherwise long rows are best.
  bool has_transposed = false;
  for (int i = 1; i < JointLayout::kMaxArrays; ++i) has_transposed |= strides(i).is_transposed();
  const std::int64_t capacity = kTileBytes / element_bytes;
  const std::int64_t least_rows = has_transposed ? std::min(rows, 128 / element_bytes) : 1;
  tile_.columns = std::min(columns, capacity / least_rows);
  tile_.rows = std::min(rows, capacity / tile_.columns);
  across_ = divide_up(columns, tile_.columns);
  down_ = divide_up(rows, tile_.rows);
  tiles_ = layout_.count / (rows * columns) * down_ * across_;
}

void StridedLoop::order_dimensions() {
  const auto swap_dimensions = [&](int a, int b) {
    std::swap(layout_.sizes[a], layout_.sizes[b]);
    std::swap(layout_.strides[a], layout_.strides[b]);
  };
  for (int d = 1; d < layout_.dims; ++d) {
    if (layout_.strides[d][0] < layout_.strides[0][0]) swap_dimensions(0, d);
  }
  // If an input is adjacent in memory along another dimension, that becomes the rows.
  for (int i = 1; i < JointLayout::kMaxArrays; ++i) {
    if (strides(i).column <= 1) continue;
    for (int d = 1; d < layout_.dims; ++d) {
      if (layout_.strides[d][i] == 1) return swap_dimensions(1, d);
    }
  }
}

}  // namespace lockstep::detail::cpu
