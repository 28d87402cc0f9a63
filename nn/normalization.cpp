#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/precision.hpp>
#include <lockstep/autograd/recompute.hpp>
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

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : weight(options.elementwise_affine
                 ? add_parameter("weight", ones(normalized_shape, {options.dtype, options.device}))
                 : Tensor()),
      shape_(normalized_shape),
      eps_(options.eps) {}

Tensor RMSNorm::forward(const Tensor& input) { return rms_norm(input, shape_, weight, eps_); }

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormOptions& options)
    : weight(options.affine
                 ? add_parameter("weight", ones({num_channels}, {options.dtype, options.device}))
                 : Tensor()),
      bias(options.affine ? add_parameter("bias", zeros_like(weight)) : Tensor()),
      groups_(num_groups),
      channels_(num_channels),
      eps_(options.eps) {
  if (num_groups < 1 || num_channels % num_groups != 0)
    fail("[GroupNorm] {} channels cannot be split into {} equal groups", num_channels, num_groups);
}

Tensor GroupNorm::forward(const Tensor& input) {
  if (array_of("GroupNorm", input).dim() < 2 || input.size(1) != channels_)
    fail("[GroupNorm] the input has shape {}; it must be [N, {}, ...]", input.shape(), channels_);
  return group_norm(input, groups_, weight, bias, eps_);
}

BatchNorm::BatchNorm(const char* name, std::int64_t num_features, const BatchNormOptions& options)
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
      name_(name),
      features_(num_features),
      options_(options) {
  if (!(options.eps >= 0 && options.momentum >= 0 && options.momentum <= 1)) {
    fail("[{}] eps is {} and momentum {}; they must be 0 or more, and momentum at most 1", name,
         options.eps, options.momentum);
  }
}

std::optional<BatchRanks> BatchNorm::ranks_sharing(const Tensor& input) const {
  if (fixed_ranks_) return fixed_ranks_;
  const auto of_all_ranks = of_all_ranks_.lock();
  if (of_all_ranks && of_all_ranks->is_shared(input, is_training())) return of_all_ranks->ranks();
  return std::nullopt;
}

Tensor BatchNorm::normalize(const Tensor& input) {
  const bool uses_batch = is_training() || !running_mean.defined();
  const std::optional<BatchRanks> ranks = uses_batch ? ranks_sharing(input) : std::nullopt;
  // A shared batch is not checked, because reading its size would make the host wait for the
  // device. If it has one value, it leaves the running statistics unchanged.
  if (uses_batch && !ranks && product(remove_dim(input.shape(), 1)) == 1) {
    fail(
        "[{}] a batch of one row has no variance to train with; give the loader drop_last, or use "
        "fewer micro-batches",
        name_);
  }
  // A batch that `recompute` runs a second time has been counted already.
  const bool updates = is_training() && running_mean.defined() && !is_recomputing();
  const bool needs_running = updates || !uses_batch;
  Tensor output = batch_norm(name_, input,
                             {.weight = weight,
                              .bias = bias,
                              .running_mean = needs_running ? running_mean : Tensor(),
                              .running_var = needs_running ? running_var : Tensor(),
                              .uses_batch = uses_batch,
                              .momentum = options_.momentum,
                              .eps = options_.eps,
                              .ranks = ranks.value_or(BatchRanks{})});
  if (updates) num_batches_tracked += 1;
  return output;
}

Tensor BatchNorm1d::forward(const Tensor& input) {
  const std::size_t dims = array_of("BatchNorm1d", input).dim();
  if ((dims != 2 && dims != 3) || input.size(1) != num_features()) {
    fail("[BatchNorm1d] the input has shape {}; it must be [rows, {}] or [rows, {}, length]",
         input.shape(), num_features(), num_features());
  }
  return like_input(normalize(is_autocast_enabled() ? precise("BatchNorm1d", input) : input),
                    input);
}

Tensor BatchNorm2d::forward(const Tensor& input) {
  if (array_of("BatchNorm2d", input).dim() != 4 || input.size(1) != num_features()) {
    fail("[BatchNorm2d] the input has shape {}; it must be [N, {}, H, W]", input.shape(),
         num_features());
  }
  return normalize(input);
}

}  // namespace lockstep::nn
