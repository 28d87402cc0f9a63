// Collectives that autograd records. Each is a linear map, so its backward is its transpose, which
// is another of these collectives:
//
//   replicate  <-> all_reduce      split <-> all_gather      reduce_scatter -> all_gather
//
// That holds if the ranks compute one loss together. The ranks of a DistributedDataParallel each
// have a loss of their own, and the wrapper averages their gradients. On those ranks, a whole
// tensor is one copy for each loss, and its gradient is the sum of the copies'. So the backward of
// all_reduce and of all_gather takes that sum, and nothing is left to do for replicate and split.

#include <numeric>

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/ddp/weighted_backward.hpp>
#include <lockstep/distributed/differentiable.hpp>

namespace lockstep::dist::differentiable {

using namespace detail;

namespace {

// The next functions return the maps, as functions from an array to an array.

auto sum_over_ranks(const ProcessGroup& group, const CallSite& site) {
  return [=](const Array& term) {
    Array total = kernels::clone(term);
    group.all_reduce(wrap(total), ReduceOp::Sum, site);
    return total;
  };
}

/// ProcessGroup gathers and scatters along dimension 0, so `axis` is swapped with that and back.
auto gather_slices(std::size_t axis, const ProcessGroup& group, const CallSite& site) {
  return [=](const Array& slice) {
    const Tensor rows = group.all_gather(wrap(slice.transpose(0, axis)), site);
    return kernels::contiguous(array_of("all_gather", rows).transpose(0, axis));
  };
}

auto scatter_sums(std::size_t axis, const ProcessGroup& group, const CallSite& site) {
  return [=](const Array& term) {
    const Tensor rows = group.reduce_scatter(wrap(term.transpose(0, axis)), ReduceOp::Sum, site);
    return kernels::contiguous(array_of("reduce_scatter", rows).transpose(0, axis));
  };
}

auto copy_slice(std::size_t axis, std::int64_t start, std::int64_t length) {
  return [=](const Array& whole) { return kernels::clone(whole.slice(axis, start, length)); };
}

/// Returns the transpose of `copy_slice`, which puts a slice among zeros of the shape `whole`.
auto pad_slice(std::size_t axis, std::int64_t start, const Shape& whole) {
  return [=](const Array& slice) {
    Array padded = kernels::full(whole, 0, slice.dtype(), slice.device());
    kernels::copy(slice, padded.slice(axis, start, slice.size(axis)));
    return padded;
  };
}

/// Returns the map `of_one_loss`, unless a wrapper averages the running pass over `group`.
auto by_kind_of_loss(const ProcessGroup& group, const auto& of_one_loss,
                     const auto& of_own_losses) {
  return [=](const Array& grad) -> Array {
    if (WeightedBackward::is_averaged_over(group)) return of_own_losses(grad);
    if (is_grad_call_running() && group.size() > 1 && Reducer::any_spans(group)) {
      fail(
          "[autograd::grad] the pass has reached a dist::differentiable collective among the ranks "
          "of a DistributedDataParallel, and cannot tell whether they have one output or one each; "
          "differentiate before the collective");
    }
    return of_one_loss(grad);
  };
}

/// Returns where this rank's slice begins, given its length. This is a collective.
std::int64_t start_of(std::int64_t length, const ProcessGroup& group, const CallSite& site) {
  const Array own = kernels::from_host(&length, {1}, DType::Int64);
  const auto lengths = group.all_gather(wrap(own), site).to_vector<std::int64_t>();
  return std::accumulate(lengths.begin(), lengths.begin() + group.rank(), std::int64_t{0});
}

template <class Map, class Transpose>
Tensor record_collective(const char* op, const Tensor& x, const Map& map,
                         const Transpose& transpose) {
  return record_linear(op, x, map, transpose, /*communicates=*/true);
}

}  // namespace

Tensor replicate(const Tensor& whole, const ProcessGroup& group, CallSite site) {
  if (!needs_grad(&whole)) return whole;
  // The result is a copy, so that a write to it cannot change `whole` without autograd noticing.
  return record_collective("replicate", whole, &kernels::clone,
                           by_kind_of_loss(group, sum_over_ranks(group, site), std::identity{}));
}

Tensor all_reduce(const Tensor& partial, const ProcessGroup& group, CallSite site) {
  return record_collective("all_reduce", partial, sum_over_ranks(group, site),
                           by_kind_of_loss(group, std::identity{}, sum_over_ranks(group, site)));
}

Tensor split(const Tensor& whole, std::int64_t dim, const ProcessGroup& group, CallSite site) {
  const Array& array = array_of("split", whole);
  const std::size_t axis = resolve_dim("split", dim, array.dim());
  const IndexRange own = even_range(array.size(axis), group.rank(), group.size());
  return record_collective("split", whole, copy_slice(axis, own.first, own.length),
                           by_kind_of_loss(group, gather_slices(axis, group, site),
                                           pad_slice(axis, own.first, array.shape())));
}

Tensor all_gather(const Tensor& slice, std::int64_t dim, const ProcessGroup& group, CallSite site) {
  const Array& array = array_of("all_gather", slice);
  const std::size_t axis = resolve_dim("all_gather", dim, array.dim());
  const std::int64_t length = array.size(axis);
  const auto own_slice = copy_slice(axis, start_of(length, group, site), length);
  const auto own_slice_of_sum = [own_slice, sum = sum_over_ranks(group, site)](const Array& grad) {
    return own_slice(sum(grad));
  };
  Tensor whole = record_collective("all_gather", slice, gather_slices(axis, group, site),
                                   by_kind_of_loss(group, own_slice, own_slice_of_sum));
  if (axis == 0) return mark_rows(std::move(whole), BatchRows::Mixed);
  return whole;
}

Tensor reduce_scatter(const Tensor& partial, std::int64_t dim, const ProcessGroup& group,
                      CallSite site) {
  const std::size_t axis =
      resolve_dim("reduce_scatter", dim, array_of("reduce_scatter", partial).dim());
  return record_collective("reduce_scatter", partial, scatter_sums(axis, group, site),
                           gather_slices(axis, group, site));
}

}  // namespace lockstep::dist::differentiable
