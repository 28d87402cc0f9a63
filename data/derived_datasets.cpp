#include <cmath>
#include <numeric>

#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/derived_datasets.hpp>
#include <lockstep/data/epoch_order.hpp>

namespace lockstep::detail {

std::vector<std::vector<std::int64_t>> split_indices(std::int64_t size,
                                                     const std::vector<double>& lengths,
                                                     std::uint64_t seed) {
  const double total = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  const bool are_fractions = std::abs(total - 1) < 1e-9;
  std::vector<std::int64_t> counts;
  for (const double length : lengths) {
    if (!(length >= 0) ||
        (!are_fractions && (length != std::floor(length) || total != static_cast<double>(size))))
      break;
    counts.push_back(
        static_cast<std::int64_t>(are_fractions ? length * static_cast<double>(size) : length));
  }
  if (counts.empty() || counts.size() != lengths.size()) {
    fail(
        "[random_split] the lengths add up to {}; give counts that add up to {}, or shares that "
        "add up to 1",
        total, size);
  }
  // Fractions were rounded down. As in PyTorch, the first subsets each get one of the rest.
  const std::int64_t remainder =
      size - std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
  for (std::int64_t i = 0; i < remainder; ++i) ++counts[i % counts.size()];

  const std::vector<std::int64_t> order = Generator(seed).permutation(size);
  std::vector<std::vector<std::int64_t>> parts;
  for (auto start = order.begin(); const std::int64_t count : counts) {
    parts.emplace_back(start, start + count);
    start += count;
  }
  return parts;
}

SubsetIndices::SubsetIndices(std::vector<std::int64_t> indices, std::int64_t source_size,
                             std::uint64_t source_digest)
    : indices_(std::move(indices)), digest_(digest_of_indices(indices_, source_digest)) {
  for (const std::int64_t index : indices_) require_index("Subset", index, source_size);
  repeats_ = count_repeats(indices_);
}

std::vector<std::int64_t> SubsetIndices::in_source(std::span<const std::int64_t> chosen) const {
  std::vector<std::int64_t> found;
  found.reserve(chosen.size());
  for (const std::int64_t index : chosen) {
    require_index("Subset", index, std::ssize(indices_));
    found.push_back(indices_[index]);
  }
  return found;
}

void SubsetIndices::mark_repeats(std::span<const std::int64_t> chosen) const {
  GeneratorScope* batch = GeneratorScope::innermost();
  if (batch == nullptr || repeats_.empty()) return;
  batch->repeats.resize(chosen.size());
  for (std::size_t row = 0; row < chosen.size(); ++row) {
    if (const std::uint32_t repeat = repeats_[chosen[row]]; repeat != 0)
      batch->repeats[row] = mix(batch->repeats[row], repeat);
  }
}

}  // namespace lockstep::detail
