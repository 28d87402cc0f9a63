// Matrix products, and the linear layer that is built on them.

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/fused_backward.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Returns the dtype that a product reads this operand in. Autocast makes float32 bfloat16.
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

/// Returns an array of shape [..., k] as a matrix of shape [rows, k].
Array as_rows(const Array& array) {
  if (array.dim() == 2) return array;
  const std::size_t last = array.dim() - 1;
  return kernels::reshape(array, {product(remove_dim(array.shape(), last)), array.size(last)});
}

Tensor as_rows(const Tensor& x) {
  if (x.dim() == 2) return x;
  return x.reshape({product(remove_dim(x.shape(), x.dim() - 1)), x.size(-1)});
}

/// Multiplies two matrices, or two batches of matrices. It writes to `out` if that is defined.
Tensor matrix_product(const Tensor& left, const Tensor& right, Array out = {}) {
  const Array a = operand("matmul", left);
  const Array b = operand("matmul", right);
  return record("matmul", kernels::matmul(a, b, {}, std::move(out)), {&left, &right},
                {save_input(0, a, needs_grad(&right)), save_input(1, b, needs_grad(&left))},
                [dtype = a.dtype()](BackwardStep& step) {
                  const Tensor grad = step.grad().to(dtype);
                  if (step.wants(0))
                    step.give(0, matrix_product(grad, step.saved(1).transpose(-2, -1)));
                  if (step.wants(1))
                    step.give(1, matrix_product(step.saved(0).transpose(-2, -1), grad));
                });
}

/// The rule of `affine`. For y = x wᵀ + b, it gives dx = dy w and dw = dyᵀ x. The gradient db is dy
/// summed over its rows, which `give` does because b was broadcast.
void affine_backward(BackwardStep& step, DType weight_dtype) {
  Tensor dy = as_rows(step.grad());
  if (const Tensor activated = step.saved(2); activated.defined())
    dy = fused_backward("relu", {functors::Relu{}, Formula::Part::GradA}, dy, as_rows(activated));
  if (step.wants(0)) {
    const Tensor dx = matrix_product(dy, step.saved(1));
    step.give(0, step.input_shape(0).size() == 2 ? dx : dx.reshape(step.input_shape(0)));
  }
  if (step.wants(1)) {
    // The product is stored in the weight's own dtype, so autocast does not round it to bfloat16.
    Array dw = step.destination(1);
    if (!dw.defined() || dw.dtype() != weight_dtype)
      dw = Array::empty(step.input_shape(1), weight_dtype, dy.device());
    step.give(1, matrix_product(dy.transpose(0, 1), as_rows(step.saved(0)), std::move(dw)));
  }
  step.give(2, std::move(dy));
}

/// Computes x wᵀ + b, where the bias may be undefined, and applies ReLU to it if `then_relu`.
Tensor affine(const char* op, const Tensor& input, const Tensor& weight, const Tensor& bias,
              bool then_relu = false) {
  const Array x = as_rows(operand(op, input));
  const Array w = operand(op, weight);
  const Array b = operand(op, bias);
  const Array y = kernels::matmul(x, w.transpose(), b, {}, then_relu);

  Shape shape = input.shape();
  shape[shape.size() - 1] = w.size(0);
  const Array result = kernels::reshape(y, shape);
  Tensor output =
      record(op, result, {&input, &weight, &bias},
             {save_input(0, input.dim() == 2 ? x : kernels::reshape(x, input.shape()),
                         needs_grad(&weight)),
              save_input(1, w, needs_grad(&input)), save_result(result, then_relu)},
             [dtype = weight.dtype()](BackwardStep& step) { affine_backward(step, dtype); });
  const std::int64_t last = input.dim() - 1;
  set_dim_marks(output, dim_marks_of(&input).without(last) |
                            dim_marks_of(&weight).moved(
                                [last](std::int64_t d) { return d == 0 ? last : -1; }));
  return place_product(op, std::move(output), input, weight, /*transposed=*/true);
}

/// Multiplies batches of matrices whose leading dimensions broadcast against each other.
Tensor broadcast_product(const Tensor& a, const Tensor& b) {
  const auto leading = [](const Tensor& x) {
    return remove_dim(remove_dim(x.shape(), x.dim() - 1), x.dim() - 2);
  };
  const Shape batch = broadcast_shapes("matmul", leading(a), leading(b));
  const auto of_matrices = [&](std::int64_t rows, std::int64_t columns) {
    return insert_dim(insert_dim(batch, batch.size(), rows), batch.size() + 1, columns);
  };
  const auto flat = [&](const Tensor& x) {
    return x.expand(of_matrices(x.size(-2), x.size(-1)))
        .reshape({product(batch), x.size(-2), x.size(-1)});
  };
  Tensor output = matrix_product(flat(a), flat(b)).view(of_matrices(a.size(-2), b.size(-1)));
  const auto marks_of = [&](const Tensor& x, std::int64_t summed) {
    return dim_marks_of(&x).moved([&](std::int64_t d) {
      const std::int64_t from_end = d - x.dim();
      const bool is_kept = from_end != summed && x.size(d) == output.size(from_end);
      return is_kept ? output.dim() + from_end : -1;
    });
  };
  const DimMarks marks = marks_of(a, -1) | marks_of(b, -2);
  require_noise_apart("matmul", marks);
  set_dim_marks(output, marks);
  return place_product("matmul", std::move(output), a, b, /*transposed=*/false);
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
