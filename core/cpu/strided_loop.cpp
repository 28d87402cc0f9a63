#include <lockstep/core/cpu/strided_loop.hpp>

namespace lockstep::detail::cpu {

StridedLoop::StridedLoop(std::initializer_list<const Array*> arrays)
    : count_((*arrays.begin())->numel()) {
  const Shape& shape = (*arrays.begin())->shape();
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) continue;
    PerArray strides{};
    bool continues_inner = dims_ > 0;
    for (std::size_t i = 0; const Array* array : arrays) {
      strides[i] = array->defined() ? array->strides()[d] : 0;
      continues_inner = continues_inner && strides[i] == strides_[dims_ - 1][i] * sizes_[dims_ - 1];
      ++i;
    }
    if (continues_inner) {
      sizes_[dims_ - 1] *= shape[d];
    } else {
      sizes_[dims_] = shape[d];
      strides_[dims_++] = strides;
    }
  }
}

StridedLoop::PerArray StridedLoop::offsets_of(std::int64_t element) const {
  PerArray offsets{};
  for (std::size_t d = 0; d < dims_ && element > 0; ++d) {
    const std::int64_t index = element % sizes_[d];
    element /= sizes_[d];
    for (std::size_t i = 0; i < kMaxArrays; ++i) offsets[i] += index * strides_[d][i];
  }
  return offsets;
}

}  // namespace lockstep::detail::cpu
