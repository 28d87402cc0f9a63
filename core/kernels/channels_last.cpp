#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail {

bool is_channels_last(const Array& images) {
  return images.dim() == 4 && images.permute({0, 2, 3, 1}).is_contiguous();
}

Array empty_channels_last(const Shape& shape, DType dtype, Device device) {
  const Array pixels = Array::empty({shape[0], shape[2], shape[3], shape[1]}, dtype, device);
  return pixels.permute({0, 3, 1, 2});
}

Array to_channels_last(const Array& images) {
  if (is_channels_last(images)) return images;
  Array result = empty_channels_last(images.shape(), images.dtype(), images.device());
  kernels::copy(images, result);
  return result;
}

}  // namespace lockstep::detail
