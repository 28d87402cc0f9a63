#include <algorithm>
#include <typeinfo>
#include <unordered_map>

#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/epoch_order.hpp>

namespace lockstep::detail {
namespace {

/// Returns null for a user's sampler. One that derives from the library's may have any order.
const data::DistributedSampler* as_library_sampler(const data::Sampler& sampler) {
  const std::type_info& type = typeid(sampler);
  const bool is_ours = type == typeid(data::DistributedSampler) ||
                       type == typeid(data::SequentialSampler) ||
                       type == typeid(data::RandomSampler);
  return is_ours ? static_cast<const data::DistributedSampler*>(&sampler) : nullptr;
}

}  // namespace

std::vector<std::uint32_t> count_repeats(std::span<const std::int64_t> indices) {
  std::vector<std::uint32_t> repeats;
  const auto count_in = [&](auto seen) {
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const std::uint32_t repeat = seen[indices[i]]++;
      if (repeat == 0) continue;
      repeats.resize(indices.size());
      repeats[i] = repeat;
    }
  };
  // A table is faster than a hash map, but too large for a few indices into a vast dataset.
  const std::int64_t range = indices.empty() ? 0 : std::ranges::max(indices) + 1;
  if (range / 8 <= std::ssize(indices)) {
    count_in(std::vector<std::uint32_t>(range));
  } else {
    count_in(std::unordered_map<std::int64_t, std::uint32_t>());
  }
  return repeats;
}

std::uint64_t digest_of_indices(std::span<const std::int64_t> indices, std::uint64_t key) {
  for (const std::int64_t index : indices) key = mix(key, index);
  return key | 1;
}

void EpochOrder::require_same_size(const data::Sampler& sampler, std::int64_t dataset_size) {
  const data::DistributedSampler* ours = as_library_sampler(sampler);
  if (ours == nullptr || ours->dataset_size_ == dataset_size) return;
  fail(
      "[DataLoader] the sampler was made for {} samples, but the dataset has {}; give the sampler "
      "the dataset's size, and take a data::Subset to use only some samples",
      ours->dataset_size_, dataset_size);
}

bool EpochOrder::is_computed_by(const data::Sampler& sampler) {
  const auto* ours = dynamic_cast<const data::DistributedSampler*>(&sampler);
  return ours != nullptr && ours->options_.shuffle && ours->options_.low_memory;
}

EpochOrder::EpochOrder(const data::Sampler& sampler, std::int64_t epoch, std::int64_t dataset_size)
    : size_(sampler.total_size()), period_(size_) {
  if (const data::DistributedSampler* ours = as_library_sampler(sampler)) {
    period_ = dataset_size;
    if (!ours->options_.shuffle) return;
    if (ours->options_.low_memory) {
      const std::uint64_t key = permutation_key(ours->options_.seed, epoch);
      computed_.emplace(dataset_size, key);
      digest_ = key | 1;
      return;
    }
    Generator generator(ours->options_.seed + epoch);
    if (dataset_size <= std::int64_t{UINT32_MAX}) {
      narrow_ = generator.permutation<std::uint32_t>(dataset_size);
    } else {
      wide_ = generator.permutation(dataset_size);
    }
    return;
  }
  wide_ = sampler.order(epoch);
  if (std::ssize(wide_) != size_) {
    fail("[DataLoader] the sampler's order() has {} indices, but its total_size() is {}",
         wide_.size(), size_);
  }
  for (const std::int64_t index : wide_) {
    if (index < 0 || index >= dataset_size)
      fail("[DataLoader] the sampler gave index {}, but the dataset has {} samples", index,
           dataset_size);
  }
  repeats_ = count_repeats(wide_);
  digest_ = digest_of_indices(wide_);
}

std::int64_t EpochOrder::index_at(std::int64_t position) const {
  if (position >= period_) position %= period_;
  if (computed_) return (*computed_)[position];
  if (!narrow_.empty()) return narrow_[position];
  return wide_.empty() ? position : wide_[position];
}

}  // namespace lockstep::detail
