#pragma once

#include <lockstep/nn/module.hpp>

namespace lockstep::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  Device device = {};
  DType dtype = DType::Float32;
};

/// `layer_norm` with a learnt weight and bias.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  explicit LayerNorm(std::integral auto features, const LayerNormOptions& options = {})
      : LayerNorm(Shape{static_cast<std::int64_t>(features)}, options) {}

  Tensor forward(const Tensor& input) override;

  const Tensor weight;
  const Tensor bias;

 private:
  Shape shape_;
  double eps_;
};

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
  Device device = {};
  DType dtype = DType::Float32;
};

/// Standardises each feature of [rows, features] or [rows, features, length]: in training by the
/// batch's mean and variance, and in evaluation by running averages of those.
///
/// A batch is this rank's rows alone; `dist::SyncBatchNorm1d` takes all ranks'.
class BatchNorm1d : public Layer {
 public:
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {});

  Tensor forward(const Tensor& input) override;

  const Tensor weight;
  const Tensor bias;
  const Tensor running_mean;
  const Tensor running_var;
  const Tensor num_batches_tracked;

 protected:
  /// Turns sums over this rank's values into sums over the batch, differentiably.
  virtual Tensor over_batch(const Tensor& sums) { return sums; }
  /// Throws if a batch, of which this rank has that many values for each feature, is too small.
  virtual void require_enough(std::int64_t values) const;

 private:
  void track(const Tensor& mean, const Tensor& squares, const Tensor& count);

  std::int64_t features_;
  BatchNormOptions options_;
};

}  // namespace lockstep::nn
