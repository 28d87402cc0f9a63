#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/core/batch_record.hpp>

namespace lockstep {

namespace detail {
class BatchPlan;
}

namespace data {

/// Decides which samples an epoch visits, and in what order. To write one, override `total_size`
/// and `order`.
class Sampler {
 public:
  Sampler() = default;
  /// For a sampler whose order is dealt out among ranks. Every rank must compute the same order.
  Sampler(int num_replicas, int rank);
  virtual ~Sampler() = default;

  /// The length of `order`, in every epoch.
  virtual std::int64_t total_size() const = 0;
  /// The epoch's sample indices, for all ranks together. The same epoch gives the same order.
  virtual std::vector<std::int64_t> order(std::int64_t epoch) const = 0;

  /// This rank's share: positions rank, rank + num_replicas, ... of the order.
  std::vector<std::int64_t> indices(std::int64_t epoch) const;
  /// The length of `indices`.
  std::int64_t size() const;

  int num_replicas() const { return num_replicas_; }
  int rank() const { return rank_; }

 private:
  friend class detail::BatchPlan;
  /// Fills in the settings that ranks must agree on.
  virtual void identify(detail::BatchId& /*id*/) const {}

  int num_replicas_ = 1;
  int rank_ = 0;
};

/// What to do when the ranks do not divide the samples.
enum class Remainder : std::uint8_t {
  Uneven,  ///< Some ranks get one sample fewer. Each sample is seen exactly once.
  Pad,     ///< The first samples are repeated, as PyTorch does by default.
  Drop,    ///< The last samples are left out, as PyTorch does with drop_last.
};

struct DistributedSamplerOptions {
  bool shuffle = true;
  std::uint64_t seed = 0;  ///< The same on every rank.
  Remainder remainder = Remainder::Uneven;
};

/// Deals one permutation out among the ranks. It is PyTorch's for the same seed and epoch.
class DistributedSampler : public Sampler {
 public:
  DistributedSampler(std::int64_t dataset_size, int num_replicas, int rank,
                     const DistributedSamplerOptions& options = {});

  std::int64_t total_size() const override;
  std::vector<std::int64_t> order(std::int64_t epoch) const override;

 private:
  void identify(detail::BatchId& id) const override;

  std::int64_t dataset_size_;
  DistributedSamplerOptions options_;
};

/// 0, 1, 2, ... in every epoch.
class SequentialSampler : public DistributedSampler {
 public:
  explicit SequentialSampler(std::int64_t dataset_size)
      : DistributedSampler(dataset_size, 1, 0, {.shuffle = false}) {}
};

struct RandomSamplerOptions {
  std::uint64_t seed = 0;
};

/// A new permutation in each epoch: the one that a `DistributedSampler` with this seed deals out.
class RandomSampler : public DistributedSampler {
 public:
  explicit RandomSampler(std::int64_t dataset_size, const RandomSamplerOptions& options = {})
      : DistributedSampler(dataset_size, 1, 0, {.shuffle = true, .seed = options.seed}) {}
};

}  // namespace data
}  // namespace lockstep
