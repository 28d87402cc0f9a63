// Ops that reduce dimensions: sums, means, variances and extremes.

#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/fused_backward.hpp>
#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Sums over `dims`, or over all dimensions if that list is empty.
Tensor sum_over(const char* op, const Tensor& x, const Dims& dims, bool keepdim) {
  const Array& input = array_of(op, x);
  std::array<bool, Shape::kMaxDims> listed{};
  for (const std::int64_t dim : dims) {
    bool& is_listed = listed[resolve_dim(op, dim, input.dim())];
    if (is_listed) fail("[{}] {} names a dimension twice", op, dims);
    is_listed = true;
  }
  Shape kept = input.shape();
  Shape dropped;
  for (std::size_t d = 0; d < input.dim(); ++d) {
    if (listed[d] || dims.empty()) {
      kept[d] = 1;
    } else {
      dropped.push_back(input.size(d));
    }
  }

  Array total = kernels::sum_to(input, kept);
  if (total.is_same_view(input)) {
    total = kernels::clone(kernels::to(
        input, is_floating_point(input.dtype()) ? widened(input.dtype()) : DType::Int64));
  }
  Tensor result = record(op, kernels::reshape(total, keepdim ? kept : dropped), {&x}, {},
                         [kept](BackwardStep& step) {
                           step.give(0, step.grad().reshape(kept).expand(step.input_shape(0)));
                         });
  set_dim_marks(result, dim_marks_of(&x).moved([&](std::int64_t d) -> std::int64_t {
    if (listed[d] || dims.empty()) return -1;
    return keepdim ? d : d - std::count(listed.begin(), listed.begin() + d, true);
  }));
  result = place_reduced(op, std::move(result), x, dims);
  if (result.dim() == 0) return result;
  TensorAccess::impl(result)->is_scaled = TensorAccess::impl(x)->is_scaled;
  return mark_rows_if(listed[0] || dims.empty(), std::move(result), BatchRows::Moved);
}

Tensor position_of_extreme(const char* op, const Tensor& x, std::int64_t dim, bool largest,
                           bool keepdim) {
  const Array& input = array_of(op, x);
  const std::size_t d = resolve_dim(op, dim, input.dim());
  if (input.size(d) == 0)
    fail("[{}] dimension {} of shape {} has no elements to choose from", op, dim, input.shape());
  const Array indices = kernels::arg_extreme(input, d, largest);
  Tensor result = wrap(keepdim ? indices : indices.select(d, 0));
  const auto reduced = static_cast<std::int64_t>(d);
  const DimMarks marks = dim_marks_of(&x);
  set_dim_marks(result, keepdim ? marks.without(reduced) : marks.removed(reduced));
  return result;
}

ValuesAndIndices extreme_along(const char* op, const Tensor& x, std::int64_t dim, bool largest,
                               bool keepdim) {
  const Tensor indices = position_of_extreme(op, x, dim, largest, true);
  const Tensor values = place_reduced(op, x.gather(dim, indices), x, {dim});
  if (keepdim) return {values, indices};
  return {values.squeeze(dim), indices.squeeze(dim)};
}

/// Returns the largest or smallest of all elements. If several are equal, they share the gradient.
Tensor extreme(const char* op, const Tensor& x, bool largest) {
  const Array& input = array_of(op, x);
  const Array result =
      array_of(op, extreme_along(op, wrap(input).flatten(), 0, largest, false).values);
  return record(op, result, {&x}, {input, result}, [](BackwardStep& step) {
    const Tensor all = step.saved(0);
    const Tensor winners = (all == step.saved(1)) | isnan(all);
    step.give(0, where(winners, step.grad() / winners.sum(), 0));
  });
}

/// Notes what `result` was divided by, if it is a single number and so may be part of a loss.
Tensor noted(Tensor result, const Tensor& input, LossTerm::Kind kind) {
  if (result.dim() == 0) return note_reduction(std::move(result), input, kind);
  return result;
}

/// Returns how many elements of `input` went into each element of `total`.
std::int64_t reduced_count(const Tensor& input, const Tensor& total) {
  return input.numel() / std::max<std::int64_t>(total.numel(), 1);
}

/// Returns the squares of the deviations of `x` from its mean over `dims`. Its rule holds only if
/// the squares are then summed over `dims`. In that sum the mean has no effect on the gradient,
/// because the deviations from it add up to 0.
Tensor squared_deviations(const char* op, const Tensor& x, const Dims& dims) {
  const Tensor values = wrap(array_of(op, x));
  const Tensor total = sum_over(op, values, dims, true);
  const Tensor deviations = values - total / reduced_count(values, total);
  // The deviations are saved as input 0 because they depend on it.
  return record(op, array_of(op, deviations.square()), {&x},
                {save_input(0, array_of(op, deviations))}, [op, dims](BackwardStep& step) {
                  // The mean does have an effect on the deviations, and so on higher derivatives.
                  const Tensor saved = step.saved(0);
                  const Tensor centered =
                      record(op, array_of(op, saved), {&saved}, {}, [dims](BackwardStep& next) {
                        next.give(0, next.grad() - next.grad().mean(dims, true));
                      });
                  step.give(0, fused_backward(op, {functors::Square{}, Formula::Part::GradA},
                                              step.grad(), centered));
                });
}

/// Returns the variance in float64, because the squares of float32 numbers may not fit in float32.
Tensor variance_of(const char* op, const Tensor& input, const Dims& dims,
                   const VarianceOptions& options) {
  const Tensor x = precise(op, input).to(DType::Float64);
  const Tensor squares = squared_deviations(op, x, dims).sum(dims, options.keepdim);
  const auto count = static_cast<double>(reduced_count(x, squares));
  Tensor variance = squares / std::max(count - options.correction, 0.0);
  const bool is_over_rows = rows_of(&variance) == BatchRows::Moved;
  return mark_rows_if(is_over_rows, std::move(variance), BatchRows::Mixed);
}

}  // namespace

Tensor Tensor::sum() const { return sum(Dims{}); }

Tensor Tensor::sum(const Dims& dims, bool keepdim) const {
  return like_input(noted(sum_over("sum", *this, dims, keepdim), *this, LossTerm::Kind::Sum),
                    *this);
}

Tensor Tensor::mean() const { return mean(Dims{}); }

Tensor Tensor::mean(const Dims& dims, bool keepdim) const {
  const Tensor total = sum_over("mean", precise("mean", *this), dims, keepdim);
  const Tensor mean = total / reduced_count(*this, total);
  // A mean within each row does not stand in for a division by the number of rows.
  TensorAccess::impl(mean)->is_scaled = TensorAccess::impl(total)->is_scaled;
  mark_rows_if(mean.dim() > 0 && rows_of(&mean) == BatchRows::Moved, mean, BatchRows::Mixed);
  return like_input(noted(mean, *this, LossTerm::Kind::Mean), *this);
}

Tensor Tensor::var(const Dims& dims, const VarianceOptions& options) const {
  const Tensor variance = variance_of("var", *this, dims, options);
  return like_input(variance.to(widened(dtype())), *this);
}

// A variance of 0 is kept away from the square root. Its slope there is infinite, which would make
// the gradient of a constant row NaN.
Tensor Tensor::std(const Dims& dims, const VarianceOptions& options) const {
  const Tensor variance = variance_of("std", *this, dims, options);
  const Tensor constant = variance == 0;
  const Tensor deviation = where(constant, 0, where(constant, 1, variance).sqrt());
  return like_input(deviation.to(widened(dtype())), *this);
}

Tensor Tensor::max() const { return extreme("max", *this, true); }
Tensor Tensor::min() const { return extreme("min", *this, false); }
ValuesAndIndices Tensor::max(std::int64_t dim, bool keepdim) const {
  return extreme_along("max", *this, dim, true, keepdim);
}
ValuesAndIndices Tensor::min(std::int64_t dim, bool keepdim) const {
  return extreme_along("min", *this, dim, false, keepdim);
}

Tensor Tensor::argmax() const { return wrap(array_of("argmax", *this)).flatten().argmax(0); }
Tensor Tensor::argmin() const { return wrap(array_of("argmin", *this)).flatten().argmin(0); }
Tensor Tensor::argmax(std::int64_t dim, bool keepdim) const {
  return position_of_extreme("argmax", *this, dim, true, keepdim);
}
Tensor Tensor::argmin(std::int64_t dim, bool keepdim) const {
  return position_of_extreme("argmin", *this, dim, false, keepdim);
}

}  // namespace lockstep
