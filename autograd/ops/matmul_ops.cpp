#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

DType product_dtype(const Array& operand) {
  return is_autocast_enabled() && operand.dtype() == DType::Float32 ? DType::BFloat16
                                                                    : operand.dtype();
}

Array operand(const char* op, const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return kernels::to(array_of(op, tensor), product_dtype(array_of(op, tensor)));
}

void require_alike(const char* op, const Array& a, const Array& b) {
  kernels::require_same_device(op, a, b);
  if (product_dtype(a) != product_dtype(b) || !is_floating_point(a.dtype())) {
    fail("[{}] the operands are {} and {}; convert them to one floating-point dtype with to()", op,
         a.dtype(), b.dtype());
  }
}

/// [..., k] as a matrix [rows, k].
Array as_rows(const Array& array) {
  if (array.dim() == 2) return array;
  const std::size_t last = array.dim() - 1;
  return kernels::reshape(array, {product(without_dim(array.shape(), last)), array.size(last)});
}

/// y = x wᵀ + b, so dx = dy w, dw = dyᵀ x, and db is dy summed over its rows.
Tensor affine(const char* op, const Tensor& input, const Tensor& weight, const Tensor& bias,
              bool then_relu = false) {
  const Array x = as_rows(operand(op, input));
  const Array w = operand(op, weight);
  const Array b = operand(op, bias);
  // The CPU adds a bias as it stores the product. On a GPU that takes a pass, which ReLU's can be.
  const bool bias_with_relu = then_relu && b.defined() && !x.device().is_cpu();
  const Array y = kernels::matmul(x, w.transpose(), bias_with_relu ? Array{} : b);
  if (bias_with_relu) {
    kernels::update<functors::AddRelu>(y, b);
  } else if (then_relu) {
    kernels::map({functors::Relu{}}, y.dtype(), {y}, y);
  }

  const auto backward = [weight_dtype = weight.dtype()](BackwardStep& step) {
    Array dy = as_rows(step.grad());
    if (const Array& activated = step.saved(2); activated.defined()) {
      Array before_relu = Array::empty_like(dy);
      kernels::map({functors::Relu{}, Formula::Part::GradA}, dy.dtype(), {dy, activated},
                   before_relu);
      dy = std::move(before_relu);
    }
    if (step.wants(0))
      step.give(0, kernels::reshape(kernels::matmul(dy, step.saved(1)), step.input_shape(0)));
    if (step.wants(1)) {
      // Under autocast, a float32 weight's gradient is never rounded to bfloat16.
      Array dw = step.destination(1);
      if (!dw.defined() || dw.dtype() != weight_dtype)
        dw = Array::empty(step.input_shape(1), weight_dtype, dy.device());
      step.give(1, kernels::matmul(dy.transpose(), step.saved(0), {}, std::move(dw)));
    }
    if (step.wants(2)) step.give(2, std::move(dy));
  };
  Shape shape = input.shape();
  shape[shape.size() - 1] = w.size(0);
  return record(op, kernels::reshape(y, shape), {&input, &weight, &bias},
                {needs_grad(&weight) ? x : Array{}, needs_grad(&input) ? w : Array{},
                 then_relu ? y : Array{}},
                backward);
}

/// For [batch, m, k] and [batch, k, n].
Tensor batched_product(const Tensor& left, const Tensor& right) {
  const Array a = operand("matmul", left);
  const Array b = operand("matmul", right);
  return record("matmul", kernels::matmul(a, b), {&left, &right},
                {needs_grad(&right) ? a : Array{}, needs_grad(&left) ? b : Array{}},
                [](BackwardStep& step) {
                  if (step.wants(0))
                    step.give(0, kernels::matmul(step.grad(), step.saved(1).transpose(1, 2)));
                  if (step.wants(1))
                    step.give(1, kernels::matmul(step.saved(0).transpose(1, 2), step.grad()));
                });
}

Tensor broadcast_product(const Tensor& a, const Tensor& b) {
  const auto leading = [](const Tensor& x) {
    return without_dim(without_dim(x.shape(), x.dim() - 1), x.dim() - 2);
  };
  const Shape batch = broadcast_shapes("matmul", leading(a), leading(b));
  const auto of_matrices = [&](std::int64_t rows, std::int64_t columns) {
    return with_dim(with_dim(batch, batch.size(), rows), batch.size() + 1, columns);
  };
  const auto flat = [&](const Tensor& x) {
    return x.expand(of_matrices(x.size(-2), x.size(-1)))
        .reshape({product(batch), x.size(-2), x.size(-1)});
  };
  return batched_product(flat(a), flat(b)).view(of_matrices(a.size(-2), b.size(-1)));
}

void require_layer(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const Array& x = array_of("linear", input);
  const Array& w = array_of("linear", weight);
  require_alike("linear", x, w);
  if (w.dim() != 2 || x.dim() == 0 || x.size(x.dim() - 1) != w.size(1)) {
    fail("[linear] the input has shape {} and the weight {}; they must be [..., in] and [out, in]",
         x.shape(), w.shape());
  }
  if (!bias.defined()) return;
  require_alike("linear", w, array_of("linear", bias));
  if (bias.shape() != Shape{w.size(0)}) {
    fail("[linear] the bias has shape {}, but a weight of shape {} needs [{}]", bias.shape(),
         w.shape(), w.size(0));
  }
}

}  // namespace

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  require_layer(input, weight, bias);
  return affine("linear", input, weight, bias);
}

Tensor detail::linear_relu(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  require_layer(input, weight, bias);
  return affine("linear with relu", input, weight, bias, true);
}

Tensor Tensor::matmul(const Tensor& other) const {
  const Array& a = array_of("matmul", *this);
  const Array& b = array_of("matmul", other);
  require_alike("matmul", a, b);
  if (a.dim() == 0 || b.dim() == 0 || size(-1) != other.size(b.dim() == 1 ? 0 : -2)) {
    fail("[matmul] shapes {} and {} do not multiply; they must be [..., k] and [..., k, n] or [k]",
         a.shape(), b.shape());
  }
  if (b.dim() == 1) return affine("matmul", *this, other.unsqueeze(0), {}).squeeze(-1);
  if (b.dim() == 2) return affine("matmul", *this, other.transpose(0, 1), {});
  if (a.dim() == 1) return broadcast_product(unsqueeze(0), other).squeeze(-2);
  return broadcast_product(*this, other);
}

}  // namespace lockstep
