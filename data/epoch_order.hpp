#pragma once

#include <optional>
#include <span>

#include <lockstep/data/feistel_permutation.hpp>
#include <lockstep/data/sampler.hpp>

namespace lockstep::detail {

/// For each index, how often it has come before. The result is empty if no index comes twice.
std::vector<std::uint32_t> count_repeats(std::span<const std::int64_t> indices);
/// A hash of `key` and the indices in their order, which is never 0.
std::uint64_t digest_of_indices(std::span<const std::int64_t> indices, std::uint64_t key = 0);

/// An epoch's sample indices for all ranks together, as `Sampler::order` gives them. Every rank
/// holds all of them, so the order of one of the library's samplers is stored in less memory: none
/// without shuffling or with `low_memory`, and otherwise 4 bytes for each sample.
class EpochOrder {
 public:
  /// Throws if the order has another length than the sampler says, or an index out of range.
  EpochOrder(const data::Sampler& sampler, std::int64_t epoch, std::int64_t dataset_size);
  /// Throws if `sampler` is one of the library's, and was made for another size.
  static void require_same_size(const data::Sampler& sampler, std::int64_t dataset_size);
  /// Whether `sampler` shuffles with the option `low_memory`.
  static bool is_computed_by(const data::Sampler& sampler);

  std::int64_t size() const { return size_; }
  std::int64_t index_at(std::int64_t position) const;
  bool has_repeats() const { return size_ > period_ || !repeats_.empty(); }
  /// How often the sample at `position` has come before.
  std::int64_t repeat_at(std::int64_t position) const {
    return repeats_.empty() ? position / period_ : repeats_[position];
  }
  /// A hash of the order, or 0 if a `BatchId` says all about it.
  std::uint64_t digest() const { return digest_; }

 private:
  std::int64_t size_;
  std::int64_t period_;  ///< Padding starts the order again after this many positions.
  /// At most one of these holds the indices. If none does, they are 0, 1, 2, ...
  std::optional<FeistelPermutation> computed_;
  std::vector<std::uint32_t> narrow_;
  std::vector<std::int64_t> wide_;
  std::vector<std::uint32_t> repeats_;
  std::uint64_t digest_ = 0;
};

}  // namespace lockstep::detail
