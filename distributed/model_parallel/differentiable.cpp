#include <numeric>

#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/differentiable.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::dist::differentiable {

using namespace detail;

namespace {

Array summed(const Array& term, const ProcessGroup& group, const CallSite& site) {
  Array total = kernels::clone(term);
  group.all_reduce(wrap(total), ReduceOp::Sum, site);
  return total;
}

/// The collectives work along dimension 0, so `dim` changes places with that.
Array gathered(const Array& slice, std::size_t dim, const ProcessGroup& group,
               const CallSite& site) {
  return array_of("all_gather", group.all_gather(wrap(slice.transpose(0, dim)), site))
      .transpose(0, dim);
}

/// Where this rank's slice begins, when the slices have any lengths.
std::int64_t start_of(std::int64_t length, const ProcessGroup& group, const CallSite& site) {
  const Array own = kernels::from_host(&length, {1}, DType::Int64);
  const auto lengths = group.all_gather(wrap(own), site).to_vector<std::int64_t>();
  return std::accumulate(lengths.begin(), lengths.begin() + group.rank(), std::int64_t{0});
}

template <class Backward>
Tensor recorded(const char* op, const Array& result, const Tensor& input,
                const Backward& backward) {
  Tensor output = record(op, kernels::contiguous(result), {&input}, {},
                         [backward](BackwardStep& step) { step.give(0, backward(step.grad())); });
  if (const auto& node = impl_of(op, output).node) node->communicates = true;
  return output;
}

}  // namespace

Tensor replicate(const Tensor& whole, const ProcessGroup& group, CallSite site) {
  if (!needs_grad(&whole)) return whole;
  // A copy, so that writing to the result cannot change `whole` behind autograd's back.
  return recorded("replicate", kernels::clone(array_of("replicate", whole)), whole,
                  [=](const Array& grad) { return summed(grad, group, site); });
}

Tensor all_reduce(const Tensor& partial, const ProcessGroup& group, CallSite site) {
  return recorded("all_reduce", summed(array_of("all_reduce", partial), group, site), partial,
                  [](const Array& grad) { return grad; });
}

Tensor split(const Tensor& whole, std::int64_t dim, const ProcessGroup& group, CallSite site) {
  const Array& array = array_of("split", whole);
  const std::size_t axis = resolve_dim("split", dim, array.dim());
  const std::vector<std::int64_t> starts = even_starts(array.size(axis), group.size());
  const std::int64_t start = starts[group.rank()];
  return recorded("split",
                  kernels::clone(array.slice(axis, start, starts[group.rank() + 1] - start)), whole,
                  [=](const Array& grad) { return gathered(grad, axis, group, site); });
}

Tensor all_gather(const Tensor& slice, std::int64_t dim, const ProcessGroup& group, CallSite site) {
  const Array& array = array_of("all_gather", slice);
  const std::size_t axis = resolve_dim("all_gather", dim, array.dim());
  const std::int64_t length = array.size(axis);
  const std::int64_t start = start_of(length, group, site);
  return recorded("all_gather", gathered(array, axis, group, site), slice,
                  [=](const Array& grad) { return grad.slice(axis, start, length); });
}

Tensor reduce_scatter(const Tensor& partial, std::int64_t dim, const ProcessGroup& group,
                      CallSite site) {
  const Array& array = array_of("reduce_scatter", partial);
  const std::size_t axis = resolve_dim("reduce_scatter", dim, array.dim());
  const Tensor rows = group.reduce_scatter(wrap(array.transpose(0, axis)), ReduceOp::Sum, site);
  return recorded("reduce_scatter", array_of("reduce_scatter", rows).transpose(0, axis), partial,
                  [=](const Array& grad) { return gathered(grad, axis, group, site); });
}

}  // namespace lockstep::dist::differentiable
