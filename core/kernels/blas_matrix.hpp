#pragma once

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// A matrix, or a batch of them, as BLAS libraries take it.
template <class T>
struct BlasMatrix {
  /// `array` is [batch, rows, columns], with dense rows or dense columns that do not overlap.
  explicit BlasMatrix(const Array& array)
      : data(array.data<T>()),
        column_major(array.strides()[2] != 1 || array.strides()[1] < array.size(2)),
        pitch(array.strides()[column_major ? 2 : 1]),
        batch_stride(array.strides()[0]) {}

  const T* data;
  bool column_major;
  std::int64_t pitch;  ///< Elements from one row to the next, or one column if `column_major`.
  std::int64_t batch_stride;
};

}  // namespace lockstep::detail
