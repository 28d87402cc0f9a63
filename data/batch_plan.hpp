#pragma once

#include <mutex>

#include <lockstep/data/loader.hpp>

namespace lockstep::detail {

/// One epoch, from some sample on.
struct EpochPlan {
  std::int64_t number;
  std::vector<std::int64_t> order;  ///< For all ranks together.
  std::int64_t first_sample;
  std::uint64_t seed;  ///< For the random numbers that samples draw.
};

/// Which samples this rank gets in which batch: a sampler's order is cut into global batches, and
/// each is dealt out like cards. Batches are numbered from the epoch's first sample.
class BatchPlan {
 public:
  using Fetch = std::function<std::vector<Tensor>(std::span<const std::int64_t>)>;

  BatchPlan(Fetch fetch, std::int64_t dataset_size, std::shared_ptr<const data::Sampler> sampler,
            const data::DataLoaderOptions& options);

  const data::DataLoaderOptions& options() const { return options_; }
  std::int64_t batches(std::int64_t first_sample = 0) const;
  EpochPlan plan_epoch(std::int64_t epoch, std::optional<std::int64_t> first_batch);

  /// Safe from several threads.
  std::vector<Tensor> fetch(const EpochPlan& epoch, std::int64_t batch) const;
  BatchRecord record(const EpochPlan& epoch, std::int64_t batch) const;
  /// The samples that all ranks have had once that batch is handed out.
  std::int64_t end_of(const EpochPlan& epoch, std::int64_t batch) const;

  data::LoaderPosition position() const;
  void move_to(data::LoaderPosition position);
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  std::vector<std::int64_t> rows(const EpochPlan& epoch, std::int64_t batch) const;

  Fetch fetch_;
  std::int64_t dataset_size_;
  std::shared_ptr<const data::Sampler> sampler_;
  data::DataLoaderOptions options_;
  std::int64_t global_batch_size_;

  mutable std::mutex mutex_;
  data::LoaderPosition position_;
  bool restored_ = false;  ///< The position was loaded, and no batch has been handed out since.
};

}  // namespace lockstep::detail
