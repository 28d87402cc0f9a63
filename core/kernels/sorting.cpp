#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/kernels/sorting.hpp>

namespace lockstep::detail::kernels {

Array sorted_order(const Array& in, std::size_t dim, std::int64_t count, bool descending) {
  const std::size_t last = in.dim() - 1;
  const Array values = contiguous(in.transpose(dim, last));
  const Array order =
      Array::empty(values.slice(last, 0, count).shape(), DType::Int64, values.device());
  if (order.numel() > 0) {
    const std::int64_t rows = order.numel() / count;
    backend(in.device())
        .sort(
            {values.with_shape({rows, in.size(dim)}), descending, order.with_shape({rows, count})});
  }
  return contiguous(order.transpose(dim, last));
}

}  // namespace lockstep::detail::kernels
