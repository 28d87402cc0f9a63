#pragma once

/// \file
/// Layer, RMS, group and batch normalisation.

#include <optional>

#include <lockstep/autograd/normalization.hpp>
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
  /// Takes those sizes as a list, such as `{8}` or `{4, 8}`.
  explicit LayerNorm(std::initializer_list<std::int64_t> sizes,
                     const LayerNormOptions& options = {})
      : LayerNorm(Shape(sizes), options) {}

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

/// Options for `RMSNorm`.
struct RMSNormOptions {
  std::optional<double> eps = {};  ///< Is added to the mean square. `rms_norm` gives the default.
  bool elementwise_affine = true;  ///< Whether the layer has a weight.
  Device device = {};              ///< Where the weight is stored.
  DType dtype = DType::Float32;    ///< The weight's dtype, which must be floating-point.
};

/// Divides each sample by its root mean square over its last dimensions, and then applies a trained
/// weight.
class RMSNorm : public Layer {
 public:
  /// Takes the sizes of the last dimensions, over which it normalises. Throws if one is negative.
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});
  /// Normalises over the last dimension alone, whose size is `features`.
  explicit RMSNorm(std::integral auto features, const RMSNormOptions& options = {})
      : RMSNorm(Shape{static_cast<std::int64_t>(features)}, options) {}
  /// Takes those sizes as a list, such as `{8}` or `{4, 8}`.
  explicit RMSNorm(std::initializer_list<std::int64_t> sizes, const RMSNormOptions& options = {})
      : RMSNorm(Shape(sizes), options) {}

  /// Returns `rms_norm` of the input. Throws unless the input is floating-point and its shape ends
  /// in `normalized_shape`.
  Tensor forward(const Tensor& input) override;

  /// The scale, of `normalized_shape`. It starts as ones, and is undefined without
  /// `elementwise_affine`.
  const Tensor weight;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

/// Options for `GroupNorm`.
struct GroupNormOptions {
  double eps = 1e-5;             ///< Is added to the variance, to avoid dividing by 0.
  bool affine = true;            ///< Whether the layer has a trained weight and bias.
  Device device = {};            ///< Where the parameters are stored.
  DType dtype = DType::Float32;  ///< The parameters' dtype, which must be floating-point.
};

/// Normalises each group of channels of each sample to mean 0 and variance 1, and then applies a
/// trained weight and bias. The samples do not affect each other, so it needs no collective.
class GroupNorm : public Layer {
 public:
  /// Throws unless `num_groups` is positive and divides `num_channels`.
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {});

  /// Returns `group_norm` of the input. Throws unless it is floating-point and has the shape [N,
  /// num_channels, ...].
  Tensor forward(const Tensor& input) override;

  /// The scale, [num_channels]. It starts as ones, and is undefined without `affine`.
  const Tensor weight;
  /// The shift, [num_channels]. It starts as zeros, and is undefined without `affine`.
  const Tensor bias;

 private:
  std::int64_t groups_, channels_;
  double eps_;
};

/// Options for `BatchNorm1d`, `BatchNorm2d` and their synchronised forms.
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

/// The base of `BatchNorm1d` and `BatchNorm2d`.
/// It normalises each feature to mean 0 and variance 1 over the batch, and then applies a trained
/// weight and bias. Training mode uses the batch's own mean and variance, and evaluation mode uses
/// running averages of them.
///
/// In a module that `dist::DistributedDataParallel` wraps, the batch is the rows of all ranks. So
/// all of them must run a training step's forward and backward, even if they have no rows.
class BatchNorm : public Layer {
 public:
  /// Returns the number of features, which is the size of an input's dimension 1.
  std::int64_t num_features() const { return features_; }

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
  /// `name` is the layer's name in errors.
  BatchNorm(const char* name, std::int64_t num_features, const BatchNormOptions& options);
  /// Normalises an input of shape [rows, features, ...].
  Tensor normalize(const Tensor& input);

 private:
  friend class detail::BatchStatistics;
  /// Returns the ranks that share the batch, or nothing if `input` is all of it.
  std::optional<detail::BatchRanks> ranks_sharing(const Tensor& input) const;

  const char* name_;
  std::int64_t features_;
  BatchNormOptions options_;
  std::optional<detail::BatchRanks> fixed_ranks_;
  std::weak_ptr<const detail::BatchStatistics> of_all_ranks_;
};

/// A `BatchNorm` for rows of features, or sequences of them.
class BatchNorm1d : public BatchNorm {
 public:
  /// Throws if `num_features` or `eps` is negative, or if `momentum` lies outside [0, 1].
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm("BatchNorm1d", num_features, options) {}

  /// Normalises a floating-point input of shape [rows, features] or [rows, features, length]. In
  /// training mode, it also updates the running statistics. Throws on any other input, and if it
  /// needs the variance of a batch with only one value for each feature.
  Tensor forward(const Tensor& input) override;
};

/// A `BatchNorm` for images, whose features are their channels.
class BatchNorm2d : public BatchNorm {
 public:
  /// Throws if `num_features` or `eps` is negative, or if `momentum` lies outside [0, 1].
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm("BatchNorm2d", num_features, options) {}

  /// Normalises floating-point images of shape [N, features, H, W]. Channels-last images stay so,
  /// and bfloat16 ones stay bfloat16 even under autocast. In training mode, it also updates the
  /// running statistics. Throws as `BatchNorm1d` does.
  Tensor forward(const Tensor& input) override;
};

}  // namespace lockstep::nn

namespace lockstep::detail {

/// Lets a batch norm combine its statistics over the ranks, of which `nn` itself knows nothing.
class BatchStatistics {
 public:
  /// Makes `layer` use `statistics` for as long as that lives, unless its options say otherwise.
  static void install(nn::BatchNorm& layer,
                      const std::shared_ptr<const BatchStatistics>& statistics) {
    if (layer.options_.sync) layer.of_all_ranks_ = statistics;
  }
  /// Makes `layer` share every batch with `ranks`, whatever is installed.
  static void always_share(nn::BatchNorm& layer, BatchRanks ranks) {
    layer.fixed_ranks_ = std::move(ranks);
  }
  virtual ~BatchStatistics() = default;

  /// Returns whether the other ranks are normalising the other rows of `input` now.
  virtual bool is_shared(const Tensor& input, bool is_training) const = 0;
  /// Returns those ranks.
  virtual BatchRanks ranks() const = 0;
};

}  // namespace lockstep::detail
