#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/kernels/scan.hpp>

namespace lockstep::detail::kernels {

Array running_sums(const Array& in, std::size_t dim, bool reverse) {
  Array out = Array::empty_like(in);
  if (out.numel() == 0) return out;
  const std::int64_t inner = out.strides()[dim];
  const Shape parts{out.numel() / (out.size(dim) * inner), out.size(dim), inner};
  backend(in.device()).scan({contiguous(in).with_shape(parts), reverse, out.with_shape(parts)});
  return out;
}

}  // namespace lockstep::detail::kernels
