#include <algorithm>

#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail {

bool is_channels_last(const Array& images) {
  return images.dim() == 4 && images.permute({0, 2, 3, 1}).is_contiguous();
}

Array empty_channels_last(const Shape& shape, DType dtype, Device device) {
  const Array pixels = Array::empty({shape[0], shape[2], shape[3], shape[1]}, dtype, device);
  pixels.storage().mark_channels_last();
  return pixels.permute({0, 3, 1, 2});
}

Array to_channels_last(const Array& images) {
  if (is_channels_last(images)) return images;
  Array result = empty_channels_last(images.shape(), images.dtype(), images.device());
  kernels::copy(images, result);
  return result;
}

bool keeps_channels_last(const Array& images) {
  return images.dim() == 4 && images.storage().holds_channels_last() && !images.is_contiguous() &&
         is_channels_last(images);
}

Array empty_result(const Shape& shape, DType dtype, Device device,
                   std::initializer_list<const Array*> operands) {
  const auto decides = [&](const Array* operand) {
    return operand->shape() == shape && keeps_channels_last(*operand);
  };
  if (shape.size() == 4 && std::ranges::any_of(operands, decides))
    return empty_channels_last(shape, dtype, device);
  return Array::empty(shape, dtype, device);
}

}  // namespace lockstep::detail
