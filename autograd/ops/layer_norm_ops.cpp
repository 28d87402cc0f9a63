// Layer normalisation and RMS normalisation, which work on the last dimensions. For backward they
// keep only the input, the weight, and two numbers for each row.

#include <limits>

#include <lockstep/autograd/normalization.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/normalization_steps.hpp>
#include <lockstep/autograd/ops/plain_norm_backward.hpp>
#include <lockstep/autograd/ops/precision.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// `layout` is the shape in which the kernels see the input.
void row_norm_backward(const char* op, BackwardStep& step, const Shape& layout,
                       bool subtracts_mean) {
  const Tensor input = step.saved(0);
  NormalizationJob job{.step = NormStep::RowGradientSums,
                       .x = kernels::contiguous(array_of(op, input)).with_shape(layout),
                       .grad = kernels::contiguous(array_of(op, step.grad())).with_shape(layout),
                       .mean = array_of(op, step.saved(2)),
                       .rstd = array_of(op, step.saved(3)),
                       .subtracts_mean = subtracts_mean};
  if (step.wants(1) || step.wants(2)) give_affine_gradients(step, norm_gradient_sums(job));
  if (!step.wants(0)) return;
  const Tensor weight = step.saved(1);
  job.step = NormStep::RowInputGradient;
  job.weight = norm_parameter_or(weight, 1, job.x);
  job.out = Array::empty_like(job.x);
  step.give(0, wrap(run_norm_step(job).with_shape(input.shape())));
}

/// Describes a norm over the last `count` dimensions to `plain_norm_backward`.
PlainNorm plain_row_norm(std::int64_t count, double eps, bool subtracts_mean) {
  Dims last;
  for (std::int64_t dim = -count; dim < 0; ++dim) last.push_back(dim);
  return {[last](const Tensor& x) { return x.mean(last, true); }, eps, subtracts_mean};
}

Tensor row_norm(const char* op, const Tensor& input, const Shape& normalized_shape,
                const Tensor& weight, const Tensor& bias, double eps, bool subtracts_mean) {
  const Shape shape = array_of(op, input).shape();
  if (normalized_shape.empty() || normalized_shape.size() > shape.size() ||
      !std::equal(normalized_shape.begin(), normalized_shape.end(),
                  shape.end() - normalized_shape.size())) {
    fail("[{}] the input's shape {} does not end in {}", op, shape, normalized_shape);
  }
  const Tensor wide =
      checked_norm_input(op, precise(op, input), normalized_shape, {&weight, &bias}, eps);
  const Array x = kernels::contiguous(array_of(op, wide));
  const std::int64_t width = product(normalized_shape);
  const std::int64_t rows = width > 0 ? x.numel() / width : 0;
  const Shape layout{1, rows, width, 1};
  const NormalizationJob job{.step = NormStep::RowOutput,
                             .x = x.with_shape(layout),
                             .weight = norm_parameter_or(weight, 1, x.with_shape(layout)),
                             .bias = norm_parameter(bias, x),
                             .mean = Array::empty({rows}, x.dtype(), x.device()),
                             .rstd = Array::empty({rows}, x.dtype(), x.device()),
                             .out = Array::empty_like(x),
                             .eps = eps,
                             .subtracts_mean = subtracts_mean};
  const auto backward = [=, dims = std::ssize(normalized_shape)](BackwardStep& step) {
    if (is_grad_enabled())
      return plain_norm_backward(step, plain_row_norm(dims, eps, subtracts_mean));
    row_norm_backward(op, step, layout, subtracts_mean);
  };
  Tensor y =
      record(op, run_norm_step(job), {&wide, &weight, &bias},
             {save_input(0, x), save_input(1, job.weight, weight.defined() && needs_grad(&wide)),
              job.mean, job.rstd},
             backward);
  y = place_normalized(op, std::move(y), wide, shape.size() - normalized_shape.size());
  return like_input(y, input);
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return row_norm("layer_norm", input, normalized_shape, weight, bias, eps,
                  /*subtracts_mean=*/true);
}

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  const double machine_epsilon = array_of("rms_norm", input).dtype() == DType::Float64
                                     ? std::numeric_limits<double>::epsilon()
                                     : std::numeric_limits<float>::epsilon();
  return row_norm("rms_norm", input, normalized_shape, weight, {}, eps.value_or(machine_epsilon),
                  /*subtracts_mean=*/false);
}

}  // namespace lockstep
