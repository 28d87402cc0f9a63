#pragma once

/// \file
/// Layers whose weights are split over the ranks of `mesh.tensor()`.

#include <lockstep/distributed/device_mesh.hpp>
#include <lockstep/nn/linear.hpp>

namespace lockstep::dist {

/// Returns a copy of this rank's shard of `whole` along `dim`, to register as a parameter of a
/// split layer of your own. Unlike a plain slice, the shard is saved, loaded and clipped as a part
/// of the whole tensor. If the ranks do not divide the dimension, the first shards are longer by
/// one.
///
/// This is a collective over `mesh.tensor()`. Throws if `whole` differs among those ranks, if it is
/// already split or sharded, if it is tied to another module's weight, or if it has no such `dim`.
Tensor split_parameter(const Tensor& whole, std::int64_t dim, const DeviceMesh& mesh);

/// The options of a `ColumnParallelLinear`.
struct ColumnParallelOptions {
  bool gather_output = false;  ///< All-gather the output, so that every rank has all features.
};

/// A linear layer whose output features are split over the ranks. Follow it with elementwise layers
/// and a `RowParallelLinear`. Together they need one all-reduce in forward and one in backward.
///
/// Dropout and softmax on the split features give the result of one rank. If another op combines
/// only this rank's features, the next differentiable collective or backward pass throws, unless
/// that collective is what completes the op.
class ColumnParallelLinear : public nn::Layer {
 public:
  /// Copies this rank's shard of `whole`, so training starts from the same weights as on one rank.
  /// The parameters keep their names. This is a collective, and throws as `split_parameter` does.
  ColumnParallelLinear(const nn::Linear& whole, const DeviceMesh& mesh,
                       const ColumnParallelOptions& options = {});

  /// Takes the whole input, which must be the same on all ranks of the tensor group, and returns
  /// this rank's output features. With `gather_output` it returns them all, and throws if the ranks
  /// are on different batches.
  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< Of shape [this rank's out_features, in_features].
  const Tensor bias;    ///< Of shape [this rank's out_features]. Undefined if there is no bias.

 private:
  DeviceMesh mesh_;
  ColumnParallelOptions options_;
};

/// The options of a `RowParallelLinear`.
struct RowParallelOptions {
  bool split_input = false;  ///< Take an input with all features, and use this rank's shard.
};

/// A linear layer whose input features are split over the ranks. Each rank computes a partial
/// output, and an all-reduce sums them.
class RowParallelLinear : public nn::Layer {
 public:
  /// Copies this rank's shard of `whole`, so training starts from the same weights as on one rank.
  /// The parameters keep their names. This is a collective, and throws as `split_parameter` does.
  RowParallelLinear(const nn::Linear& whole, const DeviceMesh& mesh,
                    const RowParallelOptions& options = {});

  /// Takes this rank's input features, or all of them with `split_input`, and returns the whole
  /// output. This is a collective. Throws if the input has the wrong number of features, or if the
  /// ranks are on different batches.
  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< Of shape [out_features, this rank's in_features].
  const Tensor bias;    ///< Of shape [out_features] on every rank. Undefined if there is no bias.

 private:
  DeviceMesh mesh_;
  RowParallelOptions options_;
};

/// Dropout for features that you have split over `mesh.tensor()` yourself, as with
/// `differentiable::split`. After a `ColumnParallelLinear`, an `nn::Dropout` does the same.
class SplitDropout : public nn::Layer {
 public:
  /// `p` is the probability of dropping an element, and `features` counts the features of all
  /// ranks.
  SplitDropout(double p, std::int64_t features, const DeviceMesh& mesh);

  /// Applies dropout in training mode. Throws unless the input's last dimension is this rank's
  /// shard of the features and `p` lies in [0, 1].
  Tensor forward(const Tensor& input) override;

 private:
  double p_;
  std::int64_t features_;
  DeviceMesh mesh_;
};

}  // namespace lockstep::dist
