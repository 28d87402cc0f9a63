#pragma once

#include <initializer_list>

#include <lockstep/core/array.hpp>
#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// The strides of up to four arrays of the same shape, for a kernel that walks them together.
///
/// Two neighbouring dimensions are merged if their elements are evenly spaced in every array. So
/// contiguous arrays end up with one dimension, whatever their shape. The members are C arrays, so
/// that the struct can be a CUDA kernel's argument.
struct JointLayout {
  static constexpr int kMaxArrays = 4;
  static constexpr int kMaxDims = Shape::kMaxDims;

  /// One number for each of the arrays.
  struct PerArray {
    std::int64_t values[kMaxArrays];
    LOCKSTEP_HOST_DEVICE std::int64_t operator[](int array) const { return values[array]; }
  };

  /// The first array gives the shape, and must not be empty. An undefined array gets strides of 0.
  JointLayout(std::initializer_list<const Array*> arrays);

  /// Returns each array's offset of the element with that row-major index. An offset counts
  /// elements from the array's first.
  LOCKSTEP_HOST_DEVICE PerArray offsets_of(std::int64_t element) const {
    PerArray offsets{};
    for (int d = 0; d < kMaxDims && element > 0; ++d) {
      // The outermost dimension needs no division, which is slow on a GPU.
      const std::int64_t rest = d + 1 < dims ? element / sizes[d] : 0;
      const std::int64_t index = element - rest * sizes[d];
      element = rest;
      for (int i = 0; i < kMaxArrays; ++i) offsets.values[i] += index * strides[d][i];
    }
    return offsets;
  }

  std::int64_t count;  ///< The number of elements.
  // The merged dimensions, innermost first.
  int dims = 0;
  std::int64_t sizes[kMaxDims] = {1};
  PerArray strides[kMaxDims] = {};
};

}  // namespace lockstep::detail
