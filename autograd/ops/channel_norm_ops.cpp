// Batch normalisation and group normalisation, which work on channels. Forward makes two passes
// over the input, one for its statistics and one for the result, and so does backward. For backward
// they keep only the input, the weight and the statistics.

#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/normalization.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/normalization_steps.hpp>
#include <lockstep/autograd/ops/plain_norm_backward.hpp>
#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/core/kernels/channels_last.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// How the kernels see an input of shape [N, C, ...], and the result and the gradients beside it.
class ChannelView {
 public:
  /// `per_sample` says whether each sample has statistics of its own.
  ChannelView(const Array& x, bool per_sample)
      : per_sample_(per_sample),
        shape_(x.shape()),
        channels_last_(!x.is_contiguous() && is_channels_last(x)) {
    const std::int64_t pixels = product(remove_dim(remove_dim(shape_, 0), 0));
    const std::int64_t rows = per_sample ? 1 : shape_[0];
    layout_ = {per_sample ? shape_[0] : 1, channels_last_ ? rows * pixels : rows, shape_[1],
               channels_last_ ? 1 : pixels};
  }

  bool is_per_sample() const { return per_sample_; }
  /// Returns `array` in the input's order in memory. It is copied only if it has another.
  Array ordered(const Array& array) const {
    return channels_last_ ? to_channels_last(array) : kernels::contiguous(array);
  }
  /// Returns `array` with the shape of a `ChannelLayout`.
  Array of(const Array& array) const {
    return (channels_last_ ? ordered(array).permute({0, 2, 3, 1}) : ordered(array))
        .with_shape(layout_);
  }
  /// Runs a job that writes one number for each element, and returns them in the input's order.
  Array map(NormalizationJob job) const {
    Array result = channels_last_ ? empty_channels_last(shape_, job.x.dtype(), job.x.device())
                                  : Array::empty(shape_, job.x.dtype(), job.x.device());
    job.out = of(result);
    run_norm_step(job);
    return result;
  }

 private:
  bool per_sample_;
  Shape shape_;
  bool channels_last_;
  Shape layout_;
};

struct ChannelStatistics {
  Array mean, rstd;         ///< These are [samples, channels].
  std::int64_t groups = 0;  ///< The number of groups in a sample.
  /// The number of elements in a group, over all ranks. It stays on the device, so that the host
  /// never waits for it. It is undefined for the running statistics, which are constants.
  Array count = {};
  double eps = 0;
};

/// Returns every rank's `moments`, which are [groups, 1, 3], as [groups, ranks, 3]. Each rank puts
/// its own among zeros, so that an all-reduce gathers them.
Array moments_of_all_ranks(const Array& moments, const BatchRanks& ranks) {
  Array all = kernels::full({moments.size(0), ranks.size, 3}, 0, DType::Float64, moments.device());
  kernels::copy(moments, all.slice(1, ranks.rank, 1));
  ranks.all_reduce(wrap(all), "the forward of a batch norm, which all ranks must run");
  return all;
}

/// Finds the statistics of `x`, which has the shape of a `ChannelLayout`. `merge` is the job for
/// the last step, with its eps and its running statistics filled in.
ChannelStatistics measure_channels(const Array& x, std::int64_t groups, const BatchRanks& ranks,
                                   NormalizationJob merge) {
  const ChannelLayout layout(x.shape());
  const std::int64_t all_groups = layout.samples * groups;
  const auto new_moments = [&](std::int64_t parts) {
    return Array::empty({all_groups, parts, 3}, DType::Float64, x.device());
  };
  const std::int64_t parts = groups > 0 ? layout.channels / groups * layout.chunks : 0;
  merge.totals = run_norm_step({.step = NormStep::Moments, .x = x, .out = new_moments(parts)});
  if (ranks.size > 1) {
    const Array own = run_norm_step(
        {.step = NormStep::MergeMoments, .totals = merge.totals, .out = new_moments(1)});
    merge.totals = moments_of_all_ranks(own, ranks);
  }
  merge.mean = Array::empty({layout.samples, layout.channels}, widened(x.dtype()), x.device());
  merge.rstd = Array::empty_like(merge.mean);
  merge.out = new_moments(1);
  const Array counts = run_norm_step(merge).slice(2, 0, 1);
  return {merge.mean, merge.rstd, groups, counts, merge.eps};
}

/// Turns the sums of g and g z into the means A and B, as `NormStep::InputGradient` takes them.
/// Every rank's loss depends on the statistics, so the sums cover all ranks.
Array gradient_means(const Array& sums, const Array& weight, const Array& count,
                     std::int64_t groups, const BatchRanks& ranks) {
  const std::int64_t samples = sums.size(0);
  const std::int64_t channels = sums.size(1);
  Array means = Array::empty({2, samples, channels}, weight.dtype(), sums.device());
  if (means.numel() == 0) return means;
  const Array weighted = Array::empty_like(sums);
  kernels::map({functors::Mul{}}, DType::Float64, {sums, weight.with_shape({channels, 1})},
               weighted);
  const Shape by_group{samples * groups, channels / groups, 2};
  const Array totals = kernels::sum_to(weighted.with_shape(by_group), {by_group[0], 1, 2});
  if (ranks.size > 1)
    ranks.all_reduce(wrap(totals), "the backward of a batch norm, which all ranks must run");
  kernels::update<functors::Div>(totals, count);
  kernels::copy(totals, means.with_shape({2, by_group[0], by_group[1]}).permute({1, 2, 0}));
  return means;
}

void channel_norm_backward(const char* op, BackwardStep& step, const ChannelView& view,
                           std::int64_t groups, const BatchRanks& ranks) {
  const Tensor input = step.saved(0);
  const Tensor count = step.saved(4);
  NormalizationJob job{.step = NormStep::GradientSums,
                       .grad = view.of(array_of(op, step.grad())),
                       .mean = array_of(op, step.saved(2)),
                       .rstd = array_of(op, step.saved(3))};
  Array sums;
  if (input.defined()) {
    job.x = view.of(array_of(op, input));
    sums = norm_gradient_sums(job);
    give_affine_gradients(step, sums);
  }
  if (!step.wants(0)) return;
  const Tensor weight = step.saved(1);
  job.weight = norm_parameter_or(weight, 1, job.grad);
  if (count.defined()) {
    job.step = NormStep::InputGradient;
    job.totals = gradient_means(sums, job.weight, array_of(op, count), groups, ranks);
  } else {
    // With constant statistics, dx is g * rstd * weight. That is the forward without its shifts.
    job.step = NormStep::Output;
    job.x = job.grad;
    job.mean = job.bias = norm_parameter_or({}, 0, job.grad);
  }
  step.give(0, wrap(view.map(job)));
}

/// Describes the norm of a running rule to `plain_norm_backward`.
PlainNorm plain_channel_norm(const char* op, const BackwardStep& step, bool per_sample,
                             std::int64_t groups, double eps, const BatchRanks& ranks) {
  const Shape shape = step.grad().shape();
  PlainNorm norm{.group_mean = {}, .eps = eps, .channel_shape = {shape[1]}};
  Dims others{0};
  for (std::int64_t dim = 2; dim < std::ssize(shape); ++dim) {
    others.push_back(dim);
    norm.channel_shape.push_back(1);
  }
  if (per_sample) {
    const Shape grouped{shape[0], groups, product(remove_dim(shape, 0)) / groups};
    norm.group_mean = [=](const Tensor& x) {
      return x.reshape(grouped).mean(2, true).expand(grouped).reshape(shape);
    };
  } else if (const Tensor count = step.saved(4); count.defined()) {
    // A sum over the ranks is its own backward.
    const auto add_up = [ranks](const Array& own) {
      Array total = kernels::clone(own);
      ranks.all_reduce(wrap(total), "a derivative of a batch norm, which all ranks must take");
      return total;
    };
    norm.group_mean = [=, count = count.reshape(norm.channel_shape).clamp_min(1)](const Tensor& x) {
      Tensor sums = x.sum(others, true);
      if (ranks.size > 1) sums = record_linear(op, sums, add_up, add_up, /*communicates=*/true);
      return (sums / count).to(x.dtype());
    };
  }
  return norm;
}

/// Normalises `input` with `statistics`, and records that. `x` is its array, from `view.ordered`.
Tensor normalize_channels(const char* op, const Tensor& input, const Array& x,
                          const ChannelView& view, const ChannelStatistics& statistics,
                          const Tensor& weight, const Tensor& bias, const BatchRanks& ranks) {
  const NormalizationJob job{.step = NormStep::Output,
                             .x = view.of(x),
                             .weight = norm_parameter_or(weight, 1, view.of(x)),
                             .bias = norm_parameter_or(bias, 0, view.of(x)),
                             .mean = statistics.mean,
                             .rstd = statistics.rstd};
  const bool needs_input = statistics.count.defined() || needs_grad(&weight) || needs_grad(&bias);
  const auto backward = [op, view, groups = statistics.groups, eps = statistics.eps,
                         ranks](BackwardStep& step) {
    if (!is_grad_enabled()) return channel_norm_backward(op, step, view, groups, ranks);
    plain_norm_backward(step,
                        plain_channel_norm(op, step, view.is_per_sample(), groups, eps, ranks));
  };
  Tensor y = record(op, view.map(job), {&input, &weight, &bias},
                    {save_input(0, x, needs_input),
                     save_input(1, job.weight, weight.defined() && needs_grad(&input)),
                     statistics.mean, statistics.rstd, statistics.count},
                    backward);
  if (ranks.size > 1 && needs_grad(&input)) impl_of(op, y).node->communicates = true;
  return y;
}

}  // namespace

Tensor detail::batch_norm(const char* op, const Tensor& input,
                          const BatchNormArguments& arguments) {
  const auto& [weight, bias, running_mean, running_var, uses_batch, momentum, eps, ranks] =
      arguments;
  const Tensor given = checked_norm_input(op, input, {input.size(1)},
                                          {&weight, &bias, &running_mean, &running_var}, eps);
  const ChannelView view(array_of(op, given), /*per_sample=*/false);
  const Array x = view.ordered(array_of(op, given));
  const Array mean = norm_parameter(running_mean, x);
  const Array variance = norm_parameter(running_var, x);
  if (!uses_batch) {
    // Backward gets a copy of the mean, because training may change it before then.
    const Tensor rstd = 1 / sqrt(wrap(variance) + eps);
    const ChannelStatistics running{is_grad_enabled() ? kernels::clone(mean) : mean,
                                    array_of(op, rstd)};
    return normalize_channels(op, given, x, view, running, weight, bias, {});
  }

  const ChannelStatistics statistics = measure_channels(view.of(x), x.size(1), ranks,
                                                        {.step = NormStep::MergeMoments,
                                                         .running_mean = mean,
                                                         .running_var = variance,
                                                         .eps = eps,
                                                         .momentum = momentum});
  if (running_mean.defined()) {
    // The kernel usually updates the buffers themselves, and then these copies do nothing. But if
    // their dtype or strides did not suit it, it has updated converted copies of them.
    kernels::copy(mean, writable(op, running_mean));
    kernels::copy(variance, writable(op, running_var));
  }
  Tensor y = normalize_channels(op, given, x, view, statistics, weight, bias, ranks);
  return split_dim_of(given) == 1U ? y : place_normalized(op, std::move(y), given, 0);
}

Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, double eps) {
  constexpr const char* kOp = "group_norm";
  const Shape shape = array_of(kOp, input).shape();
  if (shape.size() < 2) fail("[{}] the input has shape {}; it must be [N, C, ...]", kOp, shape);
  if (num_groups < 1 || shape[1] % num_groups != 0)
    fail("[{}] {} channels cannot be split into {} equal groups", kOp, shape[1], num_groups);
  const Tensor given = checked_norm_input(kOp, is_autocast_enabled() ? precise(kOp, input) : input,
                                          {shape[1]}, {&weight, &bias}, eps);
  const ChannelView view(array_of(kOp, given), /*per_sample=*/true);
  const Array x = view.ordered(array_of(kOp, given));
  const ChannelStatistics statistics =
      measure_channels(view.of(x), num_groups, {}, {.step = NormStep::MergeMoments, .eps = eps});
  return place_normalized(
      kOp, normalize_channels(kOp, given, x, view, statistics, weight, bias, {}), given, 1);
}

}  // namespace lockstep
