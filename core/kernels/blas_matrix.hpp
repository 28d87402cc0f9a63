#pragma once

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// A matrix, or a batch of matrices, in the form that BLAS libraries take.
template <class T>
struct BlasMatrix {
  /// `array` is [batch, rows, columns]. Either its rows or its columns must be contiguous, and must
  /// not overlap each other.
  explicit BlasMatrix(const Array& array)
      : data(array.data<T>()),
        column_major(array.strides()[2] != 1 || array.strides()[1] < array.size(2)),
        pitch(array.strides()[column_major ? 2 : 1]),
        batch_stride(array.strides()[0]) {}

  const T* data;
  bool column_major;
  /// The distance in elements between rows, or between columns if `column_major`. BLAS calls it the
  /// leading dimension.
  std::int64_t pitch;
  std::int64_t batch_stride;
};

}  // namespace lockstep::detail
