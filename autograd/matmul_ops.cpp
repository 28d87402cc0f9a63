#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

void require_alike(const char* op, const Array& a, const Array& b) {
  kernels::require_same_device(op, a, b);
  if (a.dtype() != b.dtype() || !is_floating_point(a.dtype())) {
    fail("[{}] the operands are {} and {}; convert them to one floating-point dtype with to()", op,
         a.dtype(), b.dtype());
  }
}

/// [..., k] as a matrix [rows, k].
Array as_rows(const Array& array) {
  const std::size_t last = array.dim() - 1;
  return kernels::reshape(array, {product(without_dim(array.shape(), last)), array.size(last)});
}

/// y = x wᵀ + b, so dx = dy w, dw = dyᵀ x, and db is dy summed over its rows.
Tensor affine(const char* op, const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const Array x = as_rows(array_of(op, input));
  const Array& w = array_of(op, weight);
  Shape shape = input.shape();
  shape[shape.size() - 1] = w.size(0);
  const Array y = kernels::matmul(x, w.transpose(), bias.defined() ? array_of(op, bias) : Array{});

  return record(op, kernels::reshape(y, shape), {&input, &weight, &bias},
                {needs_grad(&weight) ? x : Array{}, needs_grad(&input) ? w : Array{}},
                [](BackwardStep& step) {
                  const Array dy = as_rows(step.grad());
                  if (step.wants(0)) {
                    const Array dx = kernels::matmul(dy, step.saved(1));
                    step.give(0, kernels::reshape(dx, step.input_shape(0)));
                  }
                  if (step.wants(1)) {
                    step.give(
                        1, kernels::matmul(dy.transpose(), step.saved(0), {}, step.destination(1)));
                  }
                  if (step.wants(2)) step.give(2, dy);
                });
}

}  // namespace

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const Array& x = array_of("linear", input);
  const Array& w = array_of("linear", weight);
  require_alike("linear", x, w);
  if (w.dim() != 2 || x.dim() == 0 || x.size(x.dim() - 1) != w.size(1)) {
    fail("[linear] the input has shape {} and the weight {}; they must be [..., in] and [out, in]",
         x.shape(), w.shape());
  }
  if (bias.defined()) {
    require_alike("linear", w, array_of("linear", bias));
    if (bias.shape() != Shape{w.size(0)}) {
      fail("[linear] the bias has shape {}, but a weight of shape {} needs [{}]", bias.shape(),
           w.shape(), w.size(0));
    }
  }
  return affine("linear", input, weight, bias);
}

Tensor Tensor::matmul(const Tensor& other) const {
  const Array& a = array_of("matmul", *this);
  const Array& b = array_of("matmul", other);
  require_alike("matmul", a, b);
  if (a.dim() == 0 || b.dim() == 0 || b.dim() > 2 || a.size(a.dim() - 1) != b.size(0)) {
    fail("[matmul] shapes {} and {} do not multiply; they must be [..., k] and [k, n] or [k]",
         a.shape(), b.shape());
  }
  if (b.dim() == 1) return affine("matmul", *this, other.unsqueeze(0), {}).squeeze(-1);
  return affine("matmul", *this, other.transpose(0, 1), {});
}

}  // namespace lockstep
