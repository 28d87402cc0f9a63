#pragma once

#include <initializer_list>

#include <lockstep/core/array.hpp>
#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// Where the elements of up to four arrays of one shape lie. Dimensions that continue each other
/// in all of them are merged, so contiguous arrays have one, whatever their shape.
/// It has plain arrays for members, so that it can be a kernel's argument.
struct JointLayout {
  static constexpr int kMaxArrays = 4;
  static constexpr int kMaxDims = Shape::kMaxDims;

  struct PerArray {
    std::int64_t values[kMaxArrays];
    LOCKSTEP_HOST_DEVICE std::int64_t operator[](int array) const { return values[array]; }
  };

  /// The first array gives the shape, which is not empty. An undefined one never advances.
  JointLayout(std::initializer_list<const Array*> arrays);

  /// How far from its first element each array has the element with this flat number.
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

  std::int64_t count;
  // The merged dimensions, innermost first.
  int dims = 0;
  std::int64_t sizes[kMaxDims] = {1};
  PerArray strides[kMaxDims] = {};
};

}  // namespace lockstep::detail
