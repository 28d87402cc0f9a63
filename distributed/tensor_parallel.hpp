#pragma once

// Layers that the ranks of `mesh.tensor()` share. A column-parallel Linear, anything elementwise,
// and a row-parallel Linear together need one all-reduce in forward and one in backward.
//
// Each is cut from a whole nn::Linear, which must be the same on those ranks, so it starts with the
// weights that one rank would have drawn. Its state has that layer's names.

#include <lockstep/distributed/device_mesh.hpp>
#include <lockstep/nn/linear.hpp>

namespace lockstep::dist {

/// Collective. For a split layer of your own: a copy of this rank's share of `whole` along `dim`,
/// to register as a parameter. Unlike a plain slice, it is saved, loaded and clipped as part of a
/// whole. The first ranks get what is left over.
Tensor split_parameter(const Tensor& whole, std::int64_t dim, const DeviceMesh& mesh);

struct ColumnParallelOptions {
  bool gather_output = false;  ///< Return all output features, and not only this rank's.
};

/// Takes a whole input, and computes this rank's share of the output features.
class ColumnParallelLinear : public nn::Layer {
 public:
  /// Collective.
  ColumnParallelLinear(const nn::Linear& whole, const DeviceMesh& mesh,
                       const ColumnParallelOptions& options = {});

  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< [this rank's out_features, in_features]
  const Tensor bias;    ///< [this rank's out_features], or undefined.

 private:
  DeviceMesh mesh_;
  ColumnParallelOptions options_;
};

struct RowParallelOptions {
  bool split_input = false;  ///< Take all input features, and not only this rank's.
};

/// Takes this rank's share of the input features, and returns the whole output.
class RowParallelLinear : public nn::Layer {
 public:
  /// Collective.
  RowParallelLinear(const nn::Linear& whole, const DeviceMesh& mesh,
                    const RowParallelOptions& options = {});

  Tensor forward(const Tensor& input) override;

  const Tensor weight;  ///< [out_features, this rank's in_features]
  const Tensor bias;    ///< [out_features], the same on all ranks; or undefined.

 private:
  DeviceMesh mesh_;
  RowParallelOptions options_;
};

/// Dropout between those two. nn::Dropout would give every rank's features the same mask.
class SplitDropout : public nn::Layer {
 public:
  /// `features` counts those of all ranks.
  SplitDropout(double p, std::int64_t features, const DeviceMesh& mesh);

  Tensor forward(const Tensor& input) override;

 private:
  double p_;
  std::int64_t features_;
  DeviceMesh mesh_;
};

}  // namespace lockstep::dist
