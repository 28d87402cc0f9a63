#pragma once

#include <mutex>

#include <lockstep/data/epoch_order.hpp>
#include <lockstep/data/loader.hpp>

namespace lockstep::detail {

/// One epoch, or the rest of one after a resume.
struct EpochPlan {
  std::int64_t number;
  EpochOrder order;
  std::int64_t first_sample;  ///< The position in `order` at which batch 0 starts.
  std::uint64_t seed;         ///< The seed of the random numbers that samples draw.
  std::shared_ptr<EpochDigests> digests = {};
};

/// Decides which samples this rank gets in each batch, and keeps the loader's position. The
/// sampler's order is divided into global batches, and the ranks take turns at each batch's rows.
/// A loader shares its plan with its iterators, so they may outlive it.
class BatchPlan {
 public:
  BatchPlan(FetchFunction fetch, std::int64_t dataset_size, std::uint64_t subset_digest,
            std::shared_ptr<const data::Sampler> sampler, const data::DataLoaderOptions& options,
            bool collates);

  const data::DataLoaderOptions& options() const { return options_; }
  /// The number of batches in an epoch that starts at `first_sample`.
  std::int64_t batches(std::int64_t first_sample = 0) const;
  /// Asks the sampler for the epoch's order, and checks it. Without `first_batch`, the epoch starts
  /// at its first sample, or at the restored position if a state has just been loaded.
  EpochPlan plan_epoch(std::int64_t epoch, std::optional<std::int64_t> first_batch);

  /// Reads this rank's rows of a batch from the dataset. Several threads may call it at once.
  std::vector<Tensor> fetch(const EpochPlan& epoch, std::int64_t batch) const;
  /// Notes that the program has received a batch: moves the position past it, and describes it.
  BatchFrame hand_out(const EpochPlan& epoch, std::int64_t batch);
  /// What `hand_out` returned last, or else a frame without a batch.
  BatchFrame latest_batch() const;

  data::LoaderPosition position() const;
  std::optional<data::LoaderPosition> left_early_at() const;
  void set_position(data::LoaderPosition position);
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  /// The position in the epoch's order at which a global batch ends.
  std::int64_t end_of(const EpochPlan& epoch, std::int64_t batch) const;
  /// Describes this rank's share of a batch.
  BatchRecord record_of(const EpochPlan& epoch, std::int64_t batch) const;

  FetchFunction fetch_;
  std::int64_t dataset_size_;
  std::uint64_t subset_digest_;
  std::shared_ptr<const data::Sampler> sampler_;
  data::DataLoaderOptions options_;
  std::int64_t global_batch_size_;
  /// A collate function's result depends on all the samples that it gets, as the longest decides
  /// the padding. So each rank collates the whole global batch, and then keeps its own rows.
  bool fetches_global_batch_;

  mutable std::mutex mutex_;  ///< Guards the members below.
  data::LoaderPosition position_;
  std::optional<data::LoaderPosition> left_early_at_;
  BatchFrame latest_batch_;
  bool restored_ = false;  ///< True from `load_state_dict` until the position next moves.
};

}  // namespace lockstep::detail
