#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/nn/normalization.hpp>

namespace lockstep::nn {

using namespace detail;

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : weight(options.elementwise_affine
                 ? add_parameter("weight", ones(normalized_shape, {options.dtype, options.device}))
                 : Tensor()),
      bias(options.elementwise_affine && options.bias ? add_parameter("bias", zeros_like(weight))
                                                      : Tensor()),
      shape_(normalized_shape),
      eps_(options.eps) {}

Tensor LayerNorm::forward(const Tensor& input) {
  return layer_norm(input, shape_, weight, bias, eps_);
}

BatchNorm1d::BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options)
    : weight(options.affine
                 ? add_parameter("weight", ones({num_features}, {options.dtype, options.device}))
                 : Tensor()),
      bias(options.affine ? add_parameter("bias", zeros_like(weight)) : Tensor()),
      running_mean(
          options.track_running_stats
              ? add_buffer("running_mean", zeros({num_features}, {options.dtype, options.device}))
              : Tensor()),
      running_var(options.track_running_stats ? add_buffer("running_var", ones_like(running_mean))
                                              : Tensor()),
      num_batches_tracked(
          options.track_running_stats
              ? add_buffer("num_batches_tracked", full({}, 0, {.device = options.device}))
              : Tensor()),
      features_(num_features),
      options_(options) {
  if (!(options.eps >= 0 && options.momentum >= 0 && options.momentum <= 1)) {
    fail("[BatchNorm1d] eps is {} and momentum {}; they must be 0 or more, and momentum at most 1",
         options.eps, options.momentum);
  }
}

void BatchNorm1d::require_enough(std::int64_t values) const {
  if (values == 1)
    fail(
        "[BatchNorm1d] a batch of one row has no variance to train with; give the loader "
        "drop_last, or use fewer micro-batches");
}

Tensor BatchNorm1d::forward(const Tensor& input) {
  const Tensor given = precise("BatchNorm1d", input);
  if ((given.dim() != 2 && given.dim() != 3) || given.size(1) != features_) {
    fail("[BatchNorm1d] the input has shape {}; it must be [rows, {}] or [rows, {}, length]",
         given.shape(), features_, features_);
  }
  const Tensor x = given.transpose(1, -1);
  const Dims batch = x.dim() == 2 ? Dims{0} : Dims{0, 1};
  Tensor y;
  if (!is_training() && running_mean.defined()) {
    y = (x - running_mean) / sqrt(running_var + options_.eps);
  } else {
    const std::int64_t values = x.size(0) * (x.dim() == 2 ? 1 : x.size(1));
    const auto of_all_ranks = of_all_ranks_.lock();
    const bool is_shared = of_all_ranks && of_all_ranks->is_shared(input, is_training());
    const auto total_of = [&](const Tensor& sums) {
      return is_shared ? of_all_ranks->sum(sums) : sum_over_batch(sums);
    };
    if (!is_shared) require_enough(values);
    // The count is appended to the sums, so that one all-reduce covers both and the host never has
    // to wait for the total count. It is float64, which holds large counts exactly.
    const Tensor totals =
        total_of(cat({x.sum(batch), full({1}, values, {DType::Float64, x.device()})}));
    const Tensor count = totals.detach()[-1];
    const Tensor mean = (totals.slice(0, 0, -1) / count.clamp_min(1)).to(x.dtype());
    const Tensor centred = x - mean;
    const Tensor squares = total_of(square(centred).sum(batch));
    y = centred / sqrt(squares / count.clamp_min(1) + options_.eps);
    if (is_training() && running_mean.defined()) update_stats(mean, squares, count);
  }
  if (weight.defined()) y = y * weight + bias;
  return like_input(y.transpose(1, -1).contiguous(), input);
}

void BatchNorm1d::update_stats(const Tensor& mean, const Tensor& squares, const Tensor& count) {
  const NoGradGuard no_grad;
  // A batch of fewer than two values has no variance, so it leaves the running statistics
  // unchanged. `where` decides that on the device, without a wait.
  const Tensor usable = count > 1;
  running_mean += where(usable, (mean - running_mean) * options_.momentum, 0);
  running_var += where(usable, (squares / (count - 1) - running_var) * options_.momentum, 0);
  num_batches_tracked += 1;
}

}  // namespace lockstep::nn
