// Ops that depend on the order of the elements along a dimension: sorting and running sums.

#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/kernels/scan.hpp>
#include <lockstep/core/kernels/sorting.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Resolves `dim`. Throws if a gradient would depend on which rows of the batch this rank has.
std::size_t ordered_dim(const char* op, const Tensor& x, std::int64_t dim) {
  const std::size_t d = resolve_dim(op, dim, array_of(op, x).dim());
  if (d > 0 || rows_of(&x) < BatchRows::All || !needs_grad(&x)) return d;
  if (const auto batch = current_batch().batch; batch && batch->replicas > 1) {
    fail(
        "[{}] dimension 0 holds only this rank's rows of the batch, so the gradient would depend "
        "on the number of ranks; use world.all_gather first, or detach() the tensor",
        op);
  }
  return d;
}

/// Gathers by `order`, which is a permutation along `d`. Backward gathers by the inverse
/// permutation, which is the order that sorts `order`.
Tensor reordered(const char* op, const Tensor& x, std::size_t d, const Array& order) {
  return record(op, kernels::gather(array_of(op, x), d, order), {&x}, {order},
                [op, d](BackwardStep& step) {
                  const Array saved = array_of(op, step.saved(0));
                  const Array inverse = kernels::sorted_order(saved, d, saved.size(d), false);
                  step.give(0, reordered(op, step.grad(), d, inverse));
                });
}

ValuesAndIndices first_in_order(const char* op, const Tensor& x, std::size_t d, std::int64_t count,
                                bool descending) {
  const Array& values = array_of(op, x);
  const auto dim = static_cast<std::int64_t>(d);
  const Tensor indices = wrap(kernels::sorted_order(values, d, count, descending));
  inherit_rows(indices, &x);
  keep_dim_marks(indices, &x);
  // The backward of `gather` scatters. On a GPU, that takes longer than a second sort.
  const bool inverts_order = count == values.size(d) && !values.device().is_cpu();
  Tensor chosen =
      inverts_order ? reordered(op, x, d, array_of(op, indices)) : x.gather(dim, indices);
  return {place_reduced(op, std::move(chosen), x, {dim}), indices};
}

}  // namespace

ValuesAndIndices Tensor::sort(std::int64_t dim, bool descending) const {
  const std::size_t d = ordered_dim("sort", *this, dim);
  return first_in_order("sort", *this, d, size(dim), descending);
}

ValuesAndIndices Tensor::topk(std::int64_t k, std::int64_t dim, bool largest) const {
  const std::size_t d = ordered_dim("topk", *this, dim);
  if (k < 0 || k > size(dim)) {
    fail("[topk] k is {}; for dimension {} of shape {}, it must lie in [0, {}]", k, dim, shape(),
         size(dim));
  }
  return first_in_order("topk", *this, d, k, largest);
}

// An element is part of its own sum and of all later ones. So its gradient is a running sum from
// the other end.
Tensor Tensor::cumsum(std::int64_t dim) const {
  constexpr const char* kOp = "cumsum";
  const std::size_t d = ordered_dim(kOp, *this, dim);
  const Tensor x = to(is_floating_point(dtype()) ? widened(dtype()) : DType::Int64);
  Tensor sums = record_linear(
      kOp, x, [d](const Array& in) { return kernels::running_sums(in, d, false); },
      [d](const Array& grad) { return kernels::running_sums(grad, d, true); });
  return like_input(place_reduced(kOp, std::move(sums), x, {dim}), *this);
}

}  // namespace lockstep
