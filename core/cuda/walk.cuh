#pragma once

// How a kernel finds its elements in strided arrays.

#include <lockstep/core/cuda/divisor.hpp>
#include <lockstep/core/cuda/pack.cuh>
#include <lockstep/core/kernels/joint_layout.hpp>

namespace lockstep::detail::cuda {

/// Walks the first `arrays` arrays of a `JointLayout`, in packs of `length` elements of the
/// innermost dimension.
template <int arrays>
class Walk {
 public:
  struct Offsets {
    std::int64_t values[arrays];
    __device__ std::int64_t operator[](int array) const { return values[array]; }
  };

  explicit Walk(const JointLayout& layout, int length = 1)
      : elements(layout.count), packs(layout.count / length), last_(std::max(layout.dims - 1, 0)) {
    for (int d = 0; d <= last_; ++d) {
      const int step = d == 0 ? length : 1;
      if (d < last_) sizes_[d] = Divisor(layout.sizes[d] / step);
      for (int i = 0; i < arrays; ++i) strides_[d].values[i] = layout.strides[d][i] * step;
    }
  }

  /// Returns each array's offset of that pack's first element.
  __device__ Offsets offsets_of(std::int64_t pack) const {
    Offsets offsets{};
#pragma unroll 1
    for (int d = 0; d < last_; ++d) {
      const auto [rest, index] = sizes_[d].divide(pack);
      for (int i = 0; i < arrays; ++i) offsets.values[i] += index * strides_[d][i];
      pack = rest;
    }
    for (int i = 0; i < arrays; ++i) offsets.values[i] += pack * strides_[last_][i];
    return offsets;
  }

  /// The element after the last whole pack that the calling thread should handle, if it is less
  /// than `elements`. Only a walk along one dimension leaves any over.
  __device__ std::int64_t leftover(int length) const { return packs * length + first_item(); }

  std::int64_t elements, packs;

 private:
  int last_;
  Divisor sizes_[JointLayout::kMaxDims];
  Offsets strides_[JointLayout::kMaxDims] = {};
};

/// Whether `array`, which is number `index` of `layout`, can be walked in packs of `length`.
inline bool lies_in_packs(const JointLayout& layout, int index, const Array& array, int length) {
  if (layout.strides[0][index] != 1 || !is_aligned_for(length, array)) return false;
  for (int d = 1; d < layout.dims; ++d) {
    if (layout.sizes[0] % length != 0 || layout.strides[d][index] % length != 0) return false;
  }
  return true;
}

}  // namespace lockstep::detail::cuda
