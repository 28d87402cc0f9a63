#include <numeric>

#include <lockstep/core/generator.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/feistel_permutation.hpp>
#include <lockstep/data/sampler.hpp>

namespace lockstep::data {

using namespace detail;

Sampler::Sampler(int num_replicas, int rank) : num_replicas_(num_replicas), rank_(rank) {
  if (rank < 0 || rank >= num_replicas) {
    fail("[Sampler] rank {} is not one of {} replicas; the number of replicas comes first", rank,
         num_replicas);
  }
}

std::vector<std::int64_t> Sampler::indices(std::int64_t epoch) const {
  const std::vector<std::int64_t> all = order(epoch);
  std::vector<std::int64_t> share;
  for (std::size_t i = rank_; i < all.size(); i += num_replicas_) share.push_back(all[i]);
  return share;
}

std::int64_t Sampler::size() const { return even_range(total_size(), rank_, num_replicas_).length; }

DistributedSampler::DistributedSampler(std::int64_t dataset_size, int num_replicas, int rank,
                                       const DistributedSamplerOptions& options)
    : Sampler(num_replicas, rank), dataset_size_(dataset_size), options_(options) {
  require_valid("Sampler", {dataset_size});
}

std::int64_t DistributedSampler::total_size() const {
  const std::int64_t remainder = dataset_size_ % num_replicas();
  if (remainder == 0 || options_.remainder == Remainder::Uneven) return dataset_size_;
  return dataset_size_ - remainder + (options_.remainder == Remainder::Pad ? num_replicas() : 0);
}

std::vector<std::int64_t> DistributedSampler::order(std::int64_t epoch) const {
  if (options_.shuffle && options_.low_memory) return part_of_order(epoch, 0, total_size());
  std::vector<std::int64_t> all;
  if (options_.shuffle) {
    all = Generator(options_.seed + epoch).permutation(dataset_size_);
  } else {
    all.resize(dataset_size_);
    std::iota(all.begin(), all.end(), 0);
  }
  all.resize(total_size());
  for (std::int64_t i = dataset_size_; i < total_size(); ++i) all[i] = all[i - dataset_size_];
  return all;
}

std::vector<std::int64_t> DistributedSampler::part_of_order(std::int64_t epoch, std::int64_t start,
                                                            std::int64_t end) const {
  if (start < 0 || start > end || end > total_size())
    fail("[Sampler] positions {} to {} do not lie in an order of {}", start, end, total_size());
  if (!options_.shuffle || !options_.low_memory) {
    const std::vector<std::int64_t> all = order(epoch);
    return {all.begin() + start, all.begin() + end};
  }
  const FeistelPermutation permutation(dataset_size_, permutation_key(options_.seed, epoch));
  std::vector<std::int64_t> part;
  for (std::int64_t i = start; i < end; ++i) part.push_back(permutation[i % dataset_size_]);
  return part;
}

void DistributedSampler::fill_batch_id(BatchId& id) const {
  id.shuffled = options_.shuffle;
  id.seed = options_.shuffle ? options_.seed : 0;
}

}  // namespace lockstep::data
