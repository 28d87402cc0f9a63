// Turns the formulas of core/kernels/row_formulas.hpp into differentiable ops.

#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Runs `formula` on each row of `width` elements of `x`. For a backward formula, `g` is the
/// incoming gradient.
Array map_rows(const rows::Any& formula, std::int64_t width, const Array& x, const Array& g) {
  Array out = Array::empty_like(x);
  if (out.numel() == 0) return out;
  const Array matrix = kernels::reshape(kernels::contiguous(x), {x.numel() / width, width});
  backend(x.device()).map_rows(formula, matrix, g.defined() ? kernels::contiguous(g) : g, out, {});
  return out;
}

/// Runs the backward kernel of softmax or log-softmax, as an op of its own. From the result y and
/// its gradient g, the first computes y (g - sum(g y)), and the second g - exp(y) sum(g).
Tensor row_backward(const char* op, const rows::Any& backward, const Tensor& y, const Tensor& g) {
  const Array& values = array_of(op, y);
  return record(op, map_rows(backward, y.size(-1), values, array_of(op, g)), {&y, &g},
                {save_input(0, values), save_input(1, array_of(op, g))}, [=](BackwardStep& step) {
                  const Tensor result = step.saved(0);
                  const Tensor grad = step.saved(1);
                  const Tensor& v = step.grad();
                  if (std::holds_alternative<rows::SoftmaxBackward>(backward)) {
                    step.give(0, v * (grad - (grad * result).sum(-1, true)) -
                                     grad * (v * result).sum(-1, true));
                    if (step.wants(1)) step.give(1, row_backward(op, backward, result, v));
                  } else {
                    const Tensor weighted = v * exp(result);
                    step.give(0, -weighted * grad.sum(-1, true));
                    if (step.wants(1)) step.give(1, v - weighted.sum(-1, true));
                  }
                });
}

Tensor row_op(const char* op, const rows::Any& forward, const rows::Any& backward, const Tensor& x,
              std::int64_t width) {
  const Array result = map_rows(forward, width, array_of(op, x), {});
  return record(op, result, {&x}, {save_result(result)}, [=](BackwardStep& step) {
    step.give(0, row_backward(op, backward, step.saved(0), step.grad()));
  });
}

/// Applies a row op along `dim`, by making that the last dimension for the time being.
Tensor along(const char* op, const rows::Any& forward, const rows::Any& backward,
             const Tensor& input, std::int64_t dim) {
  if (split_dim_of(input) == resolve_dim(op, dim, array_of(op, input).dim())) {
    return apply_to_whole(op, input, /*gather=*/true, [&](const Tensor& whole) {
      return along(op, forward, backward, whole, dim);
    });
  }
  const Tensor x = precise(op, input);
  if (resolve_dim(op, dim, x.dim()) + 1 == x.shape().size())
    return like_input(row_op(op, forward, backward, x, x.size(-1)), input);
  return like_input(row_op(op, forward, backward, x.transpose(dim, -1), x.size(dim))
                        .transpose(dim, -1)
                        .contiguous(),
                    input);
}

}  // namespace

Tensor Tensor::softmax(std::int64_t dim) const {
  return along("softmax", rows::Softmax{}, rows::SoftmaxBackward{}, *this, dim);
}

Tensor Tensor::log_softmax(std::int64_t dim) const {
  return along("log_softmax", rows::LogSoftmax{}, rows::LogSoftmaxBackward{}, *this, dim);
}

}  // namespace lockstep
