// The functions of kernels.hpp that reduce dimensions.

#include <lockstep/core/kernels/as_3d.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail::kernels {
namespace {

/// Returns the dimensions of `array` in the order in which they lie in memory, outermost first.
Dims memory_order(const Array& array) {
  Dims order;
  for (std::size_t d = 0; d < array.dim(); ++d) {
    const auto outer = std::ranges::count_if(
        order, [&](std::int64_t other) { return array.strides()[other] >= array.strides()[d]; });
    order = insert_dim(order, outer, static_cast<std::int64_t>(d));
  }
  return order;
}

/// Returns the permutation that undoes `order`.
Dims inverse_of(const Dims& order) {
  Dims inverse = order;
  for (std::size_t d = 0; d < order.size(); ++d) inverse[order[d]] = static_cast<std::int64_t>(d);
  return inverse;
}

/// Returns the array that `sum_to` writes to.
Array sum_result(const Array& in, const Shape& shape, const Array& destination) {
  const DType dtype = is_floating_point(in.dtype()) ? widened(in.dtype()) : DType::Int64;
  const bool fits =
      destination.defined() && destination.dtype() == dtype && destination.device() == in.device();
  return fits ? destination : Array::empty(shape, dtype, in.device());
}

/// Does `sum_to` for an array that is broadcast, or is a permutation of a contiguous one, without
/// copying it. Returns an undefined array for any other.
Array sum_without_copy(const Array& in, const Shape& shape, const Array& destination) {
  Shape kept = shape;
  while (kept.size() < in.dim()) kept = insert_dim(kept, 0, 1);
  // A broadcast dimension repeats one slice, so only that is summed.
  Array distinct = in;
  std::int64_t repeats = 1;
  Shape sums = kept;
  for (std::size_t d = 0; d < in.dim(); ++d) {
    if (in.strides()[d] != 0) continue;
    distinct = distinct.slice(d, 0, 1);
    repeats *= in.size(d) / kept[d];
    sums[d] = 1;
  }
  const Dims order = memory_order(distinct);
  const Array dense = distinct.permute(order);
  if (!dense.is_contiguous()) return {};
  Shape permuted = sums;
  for (std::size_t d = 0; d < in.dim(); ++d) permuted[d] = sums[order[d]];

  Array out = sum_result(in, shape, destination);
  const Array target = out.with_shape(kept).permute(order);
  const bool is_final = repeats == 1 && sums == kept && target.is_contiguous();
  const Array total = sum_to(dense, permuted, is_final ? target : Array{});
  if (!total.is_same_view(target))
    map({functors::Mul{}}, out.dtype(), {total, Scalar(repeats)}, target);
  return out;
}

}  // namespace

Array sum_to(const Array& in, const Shape& shape, const Array& destination) {
  if (in.shape() == shape) return in;
  if (!in.is_contiguous()) {
    if (Array total = sum_without_copy(in, shape, destination); total.defined()) return total;
  }
  const std::size_t lead = in.dim() - shape.size();
  const auto is_summed = [&](std::size_t d) { return d < lead || shape[d - lead] != in.size(d); };

  // The kernel sums over adjacent dimensions only. So reorder the dimensions, moving all the summed
  // ones next to the first of them.
  Dims order;
  std::size_t first = 0;
  for (; first < in.dim() && !is_summed(first); ++first) order.push_back(std::ssize(order));
  for (std::size_t d = first; d < in.dim(); ++d) {
    if (is_summed(d)) order.push_back(static_cast<std::int64_t>(d));
  }
  const std::size_t last = order.size();
  for (std::size_t d = first; d < in.dim(); ++d) {
    if (!is_summed(d)) order.push_back(static_cast<std::int64_t>(d));
  }

  Array out = sum_result(in, shape, destination);
  if (in.numel() == 0) {
    fill(0, out);
  } else {
    backend(in.device())
        .sum(std::ranges::is_sorted(order) ? as_3d(in, first, last)
                                           : as_3d(in.permute(order), first, last),
             out);
  }
  return out;
}

Array arg_extreme(const Array& in, std::size_t dim, bool largest) {
  if (const Dims order = memory_order(in);
      !in.is_contiguous() && in.permute(order).is_contiguous()) {
    const Dims inverse = inverse_of(order);
    return contiguous(arg_extreme(in.permute(order), inverse[dim], largest).permute(inverse));
  }
  Shape shape = in.shape();
  shape[dim] = 1;
  Array out = Array::empty(shape, DType::Int64, in.device());
  if (out.numel() > 0) backend(in.device()).arg_extreme(as_3d(in, dim, dim + 1), largest, out);
  return out;
}

// The norm of the rows' norms is the norm of the whole, so the elements are cut into rows that can
// be handled in parallel.
Array norm(const Array& in, double p) {
  constexpr std::int64_t kWidth = 4096;
  const Array all = contiguous(to(in, widened(in.dtype()))).with_shape({in.numel()});
  if (all.numel() == 0) return full({}, 0, all.dtype(), all.device());
  const Array norms = Array::empty({(all.numel() - 1) / kWidth + 1}, all.dtype(), all.device());
  const auto norms_of = [&](std::int64_t first, std::int64_t count, std::int64_t width) {
    if (count * width == 0) return;
    const Array matrix = all.slice(0, first * kWidth, count * width).with_shape({count, width});
    backend(all.device()).map_rows(rows::Norm{p}, matrix, {}, {}, norms.slice(0, first, count));
  };
  norms_of(0, all.numel() / kWidth, kWidth);
  norms_of(all.numel() / kWidth, 1, all.numel() % kWidth);
  return norms.numel() == 1 ? norms.with_shape({}) : norm(norms, p);
}

}  // namespace lockstep::detail::kernels
