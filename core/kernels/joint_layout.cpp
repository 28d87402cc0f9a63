#include <lockstep/core/kernels/joint_layout.hpp>

namespace lockstep::detail {

JointLayout::JointLayout(std::initializer_list<const Array*> arrays)
    : count((*arrays.begin())->numel()) {
  const Shape& shape = (*arrays.begin())->shape();
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) continue;
    PerArray own{};
    bool continues_inner = dims > 0;
    for (int i = 0; const Array* array : arrays) {
      own.values[i] = array->defined() ? array->strides()[d] : 0;
      continues_inner = continues_inner && own[i] == strides[dims - 1][i] * sizes[dims - 1];
      ++i;
    }
    if (continues_inner) {
      sizes[dims - 1] *= shape[d];
    } else {
      sizes[dims] = shape[d];
      strides[dims++] = own;
    }
  }
}

}  // namespace lockstep::detail
