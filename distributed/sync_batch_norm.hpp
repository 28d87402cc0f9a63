#pragma once

/// \file
/// Batch normalisation across ranks.

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/normalization.hpp>

namespace lockstep::dist {

/// An `nn::BatchNorm1d` that computes its mean and variance over the rows of all ranks together.
/// The ranks may have different numbers of rows. `DistributedDataParallel` makes a plain
/// `nn::BatchNorm1d` do the same, so this class is for a model that has no wrapper.
///
/// In training mode, forward and backward are collectives, so every rank must run them, even on a
/// batch with no rows. Evaluation needs no collective unless `track_running_stats` is false.
class SyncBatchNorm1d : public nn::BatchNorm1d {
 public:
  /// Normalises over the ranks of `world`. Throws as the constructor of `nn::BatchNorm1d` does.
  SyncBatchNorm1d(std::int64_t num_features, ProcessGroup world,
                  const nn::BatchNormOptions& options = {})
      : BatchNorm1d(num_features, options), world_(std::move(world)) {}

 private:
  Tensor sum_over_batch(const Tensor& sums) override;
  /// Checks nothing, because reading the global count would make the host wait for the device. A
  /// global batch of one value leaves the running statistics unchanged instead of throwing.
  void require_enough(std::int64_t /*values*/) const override {}

  ProcessGroup world_;
};

}  // namespace lockstep::dist
