#pragma once

/// \file
/// Batch normalisation across ranks.

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/normalization.hpp>

namespace lockstep::detail {

/// Returns the ranks of `world`, as a batch norm takes them.
BatchRanks batch_ranks_of(const dist::ProcessGroup& world);

}  // namespace lockstep::detail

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
  SyncBatchNorm1d(std::int64_t num_features, const ProcessGroup& world,
                  const nn::BatchNormOptions& options = {})
      : BatchNorm1d(num_features, options) {
    detail::BatchStatistics::always_share(*this, detail::batch_ranks_of(world));
  }
};

/// An `nn::BatchNorm2d` over the images of all ranks together. It works as `SyncBatchNorm1d` does.
class SyncBatchNorm2d : public nn::BatchNorm2d {
 public:
  /// Normalises over the ranks of `world`. Throws as the constructor of `nn::BatchNorm2d` does.
  SyncBatchNorm2d(std::int64_t num_features, const ProcessGroup& world,
                  const nn::BatchNormOptions& options = {})
      : BatchNorm2d(num_features, options) {
    detail::BatchStatistics::always_share(*this, detail::batch_ranks_of(world));
  }
};

}  // namespace lockstep::dist
