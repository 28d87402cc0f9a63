#pragma once

/// \file
/// Samplers, which decide the order of an epoch's samples and each rank's share of them.

#include <cstdint>
#include <vector>

#include <lockstep/core/batch_record.hpp>

namespace lockstep {

namespace detail {
class BatchPlan;
class EpochOrder;
}  // namespace detail

namespace data {

/// Decides which samples an epoch visits, and in what order. To write a sampler, derive from this
/// class and override `total_size` and `order`.
class Sampler {
 public:
  /// A sampler whose whole order goes to one rank.
  Sampler() = default;
  /// A sampler whose order is shared by `num_replicas` ranks, of which this is `rank`. Every rank
  /// must compute the same order. Throws unless `0 <= rank < num_replicas`.
  Sampler(int num_replicas, int rank);
  virtual ~Sampler() = default;

  /// The length of `order`. It must be the same in every epoch.
  virtual std::int64_t total_size() const = 0;
  /// The epoch's sample indices for all ranks together. The same epoch must give the same order.
  virtual std::vector<std::int64_t> order(std::int64_t epoch) const = 0;

  /// This rank's share of the epoch: positions `rank`, `rank + num_replicas`, ... of the order.
  std::vector<std::int64_t> indices(std::int64_t epoch) const;
  /// The length of `indices`.
  std::int64_t size() const;

  /// The number of ranks that share the order.
  int num_replicas() const { return num_replicas_; }
  /// Which of those ranks this sampler serves, counted from 0.
  int rank() const { return rank_; }

 private:
  friend class detail::BatchPlan;
  /// Writes the settings that all ranks must agree on into a batch's id.
  virtual void fill_batch_id(detail::BatchId& /*id*/) const {}

  int num_replicas_ = 1;
  int rank_ = 0;
};

/// What a `DistributedSampler` does when the number of ranks does not divide the number of samples.
enum class Remainder : std::uint8_t {
  Uneven,  ///< Some ranks get one sample fewer. Each sample is seen exactly once.
  Pad,     ///< The first samples are repeated, as PyTorch does by default.
  Drop,    ///< The last samples are left out, as PyTorch does with `drop_last`.
};

/// The options of a `DistributedSampler`. They must be the same on every rank.
struct DistributedSamplerOptions {
  bool shuffle = true;     ///< Use a new permutation in each epoch, instead of 0, 1, 2, ...
  std::uint64_t seed = 0;  ///< The seed of the permutations.
  Remainder remainder = Remainder::Uneven;  ///< What to do if the ranks do not divide the samples.
  /// Compute each element of the permutation when a loader needs it, instead of storing them all.
  /// An epoch of any size then starts at once and takes no memory, but its order is not PyTorch's.
  bool low_memory = false;
};

/// Gives each rank its share of one permutation of the dataset. For the same seed and epoch, the
/// default permutation is that of PyTorch's `DistributedSampler`.
class DistributedSampler : public Sampler {
 public:
  /// A sampler for rank `rank` of `num_replicas`, over `dataset_size` samples. Throws if the size
  /// is negative, or unless `0 <= rank < num_replicas`.
  DistributedSampler(std::int64_t dataset_size, int num_replicas, int rank,
                     const DistributedSamplerOptions& options = {});

  /// The dataset's size, after any padding or dropping that `remainder` asks for.
  std::int64_t total_size() const override;
  /// The epoch's sample indices for all ranks together, padded or cut to `total_size()`.
  std::vector<std::int64_t> order(std::int64_t epoch) const override;
  /// The positions from `start` up to `end` of `order(epoch)`. With `low_memory`, it computes only
  /// those. Throws unless `0 <= start <= end <= total_size()`.
  std::vector<std::int64_t> part_of_order(std::int64_t epoch, std::int64_t start,
                                          std::int64_t end) const;

 private:
  friend class detail::EpochOrder;
  void fill_batch_id(detail::BatchId& id) const override;

  std::int64_t dataset_size_;
  DistributedSamplerOptions options_;
};

/// Visits samples 0, 1, 2, ... in every epoch, all on one rank.
class SequentialSampler : public DistributedSampler {
 public:
  /// A sampler over `dataset_size` samples. Throws if the size is negative.
  explicit SequentialSampler(std::int64_t dataset_size)
      : DistributedSampler(dataset_size, 1, 0, {.shuffle = false}) {}
};

/// The options of a `RandomSampler`.
struct RandomSamplerOptions {
  std::uint64_t seed = 0;   ///< The seed of the permutations.
  bool low_memory = false;  ///< Store no permutation, as in `DistributedSamplerOptions`.
};

/// Visits the samples in a new order in each epoch, all on one rank. The order is the one that a
/// `DistributedSampler` with the same seed divides among its ranks.
class RandomSampler : public DistributedSampler {
 public:
  /// A sampler over `dataset_size` samples. Throws if the size is negative.
  explicit RandomSampler(std::int64_t dataset_size, const RandomSamplerOptions& options = {})
      : DistributedSampler(
            dataset_size, 1, 0,
            {.shuffle = true, .seed = options.seed, .low_memory = options.low_memory}) {}
};

}  // namespace data
}  // namespace lockstep
