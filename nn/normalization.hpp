#pragma once

/// \file
/// Layer normalisation and batch normalisation.

#include <lockstep/nn/module.hpp>

namespace lockstep::detail {
class BatchStatistics;
}

namespace lockstep::nn {

/// Options for `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;               ///< Is added to the variance, to avoid dividing by 0.
  bool elementwise_affine = true;  ///< Whether the layer has parameters at all.
  bool bias = true;                ///< Whether it has a bias as well as a weight.
  Device device = {};              ///< Where the parameters are stored.
  DType dtype = DType::Float32;    ///< The parameters' dtype, which must be floating-point.
};

/// Normalises each sample to mean 0 and variance 1 over its last dimensions, and then applies a
/// trained weight and bias.
class LayerNorm : public Layer {
 public:
  /// Takes the sizes of the last dimensions, over which it normalises. Throws if one is negative.
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  /// Normalises over the last dimension alone, whose size is `features`.
  explicit LayerNorm(std::integral auto features, const LayerNormOptions& options = {})
      : LayerNorm(Shape{static_cast<std::int64_t>(features)}, options) {}

  /// Returns `layer_norm` of the input. Throws unless the input is floating-point and its shape
  /// ends in `normalized_shape`.
  Tensor forward(const Tensor& input) override;

  /// The scale, of `normalized_shape`. It starts as ones, and is undefined without
  /// `elementwise_affine`.
  const Tensor weight;
  /// The shift, of `normalized_shape`. It starts as zeros, and is undefined without both
  /// `elementwise_affine` and `bias`.
  const Tensor bias;

 private:
  Shape shape_;
  double eps_;
};

/// Options for `BatchNorm1d` and `dist::SyncBatchNorm1d`.
struct BatchNormOptions {
  double eps = 1e-5;                ///< Is added to the variance, to avoid dividing by 0.
  double momentum = 0.1;            ///< The weight of each new batch in the running statistics.
  bool affine = true;               ///< Whether the layer has a trained weight and bias.
  bool track_running_stats = true;  ///< If false, evaluation also uses the batch's statistics.
  Device device = {};               ///< Where the parameters and buffers are stored.
  DType dtype = DType::Float32;     ///< Their dtype, which must be floating-point.
  /// If false, the layer sees only its own rank's rows even in a `dist::DistributedDataParallel`.
  bool sync = true;
};

/// Normalises each feature to mean 0 and variance 1 over the batch, and then applies a trained
/// weight and bias. Training mode uses the batch's own mean and variance, and evaluation mode uses
/// running averages of them.
///
/// In a module that `dist::DistributedDataParallel` wraps, the batch is the rows of all ranks. So
/// all of them must run a training step's forward and backward, even if they have no rows.
class BatchNorm1d : public Layer {
 public:
  /// Throws if `num_features` or `eps` is negative, or if `momentum` lies outside [0, 1].
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {});

  /// Normalises a floating-point input of shape [rows, features] or [rows, features, length]. In
  /// training mode, it also updates the running statistics. Throws on any other input, and if it
  /// needs the variance of a batch with only one value for each feature.
  Tensor forward(const Tensor& input) override;

  /// The scale, [features]. It starts as ones, and is undefined without `affine`.
  const Tensor weight;
  /// The shift, [features]. It starts as zeros, and is undefined without `affine`.
  const Tensor bias;
  /// The running average of the batch means, [features]. Like the next two buffers, it is undefined
  /// without `track_running_stats`.
  const Tensor running_mean;
  /// The running average of the batches' unbiased variances, [features].
  const Tensor running_var;
  /// The number of batches seen in training mode, as an int64 scalar.
  const Tensor num_batches_tracked;

 protected:
  /// Turns sums over this rank's values into sums over the whole batch. Here the two are the same.
  /// An override must be differentiable.
  virtual Tensor sum_over_batch(const Tensor& sums) { return sums; }
  /// Throws if the batch is too small to have a variance. `values` is the number of values that
  /// this rank has for each feature.
  virtual void require_enough(std::int64_t values) const;

 private:
  friend class detail::BatchStatistics;
  void update_stats(const Tensor& mean, const Tensor& squares, const Tensor& count);

  std::int64_t features_;
  BatchNormOptions options_;
  std::weak_ptr<const detail::BatchStatistics> of_all_ranks_;
};

}  // namespace lockstep::nn

namespace lockstep::detail {

/// Lets a batch norm add up its statistics over the ranks, of which `nn` itself knows nothing.
class BatchStatistics {
 public:
  /// Makes `layer` use `statistics` for as long as that lives, unless its options say otherwise.
  static void install(nn::BatchNorm1d& layer,
                      const std::shared_ptr<const BatchStatistics>& statistics) {
    if (layer.options_.sync) layer.of_all_ranks_ = statistics;
  }
  virtual ~BatchStatistics() = default;

  /// Returns whether the other ranks are normalising the other rows of `input` now.
  virtual bool is_shared(const Tensor& input, bool is_training) const = 0;
  /// Returns the total of the ranks' `sums`. It is differentiable.
  virtual Tensor sum(const Tensor& sums) const = 0;
};

}  // namespace lockstep::detail
