#pragma once

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// A matrix as BLAS libraries take it.
template <class T>
struct BlasMatrix {
  /// `matrix` has dense rows or dense columns, which do not overlap.
  explicit BlasMatrix(const Array& matrix)
      : data(matrix.data<T>()),
        column_major(matrix.strides()[1] != 1 || matrix.strides()[0] < matrix.size(1)),
        pitch(matrix.strides()[column_major ? 1 : 0]) {}

  const T* data;
  bool column_major;
  std::int64_t pitch;  ///< Elements from one row to the next, or one column if `column_major`.
};

}  // namespace lockstep::detail
