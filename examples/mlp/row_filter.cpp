#include "row_filter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "table/split.hpp"

namespace mlp {
namespace {

using FilterBytes = std::vector<std::uint8_t>;

constexpr int kBitsSetByKey = 8;
constexpr std::size_t kFilterBytesPerKey = 2;
constexpr std::size_t kMinFilterBytes = 32;
/// Beyond this size in all, the filters make more mistakes instead of growing.
constexpr std::size_t kMaxFilterBytes = 8 << 20;

/// The position of the key's bit number `i`. Saved models depend on it, so it must never change.
std::size_t bit_position(const FilterBytes& filter, std::uint64_t key, int i) {
  return (Split::hash(key + i) >> 32) * (8 * filter.size()) >> 32;
}

bool any_filter_has(const std::vector<FilterBytes>& filters, std::uint64_t key) {
  return std::ranges::any_of(filters, [key](const FilterBytes& filter) {
    for (int i = 0; i < kBitsSetByKey; ++i) {
      const std::size_t bit = bit_position(filter, key, i);
      if ((filter[bit / 8] >> bit % 8 & 1) == 0) return false;
    }
    return true;
  });
}

/// Adds a filter for so many `keys`. If there is no room for it, returns the largest old one.
FilterBytes& filter_for(std::vector<FilterBytes>& filters, std::size_t keys) {
  std::size_t room = kMaxFilterBytes;
  for (const FilterBytes& filter : filters) room -= std::min(room, filter.size());
  const std::size_t wanted = std::max(kMinFilterBytes, kFilterBytesPerKey * keys);
  const auto largest = std::ranges::max_element(filters, {}, &FilterBytes::size);
  if (wanted > room && largest != filters.end() && largest->size() >= room) return *largest;
  return filters.emplace_back(std::min(wanted, room));
}

double chance_of_mistake(const FilterBytes& filter) {
  double set = 0;
  for (const std::uint8_t byte : filter) set += std::popcount(byte);
  return std::pow(set / static_cast<double>(8 * filter.size()), kBitsSetByKey);
}

}  // namespace

bool RowFilter::contains(std::uint64_t key) const {
  return any_filter_has(filters, key) && !exceptions.contains(static_cast<std::uint32_t>(key));
}

void RowFilter::add(const std::vector<std::uint64_t>& training,
                    const std::vector<std::uint64_t>& test) {
  std::vector<std::uint64_t> unseen = test;
  std::erase_if(unseen, [&](std::uint64_t key) { return contains(key); });
  std::vector<std::uint64_t> fresh = training;
  std::erase_if(fresh, [&](std::uint64_t key) { return any_filter_has(filters, key); });
  if (!fresh.empty()) {
    FilterBytes& filter = filter_for(filters, fresh.size());
    for (const std::uint64_t key : fresh) {
      for (int i = 0; i < kBitsSetByKey; ++i) {
        const std::size_t bit = bit_position(filter, key, i);
        filter[bit / 8] |= 1 << bit % 8;
      }
    }
  }
  for (const std::uint64_t key : unseen) {
    if (any_filter_has(filters, key)) exceptions.insert(static_cast<std::uint32_t>(key));
  }
  for (const std::uint64_t key : training) exceptions.erase(static_cast<std::uint32_t>(key));
}

bool RowFilter::overlaps(std::vector<std::uint64_t> keys) const {
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  const auto found = std::ranges::count_if(keys, [&](std::uint64_t key) { return contains(key); });
  if (found == std::ssize(keys)) return found > 0;
  double expected = 0;
  for (const FilterBytes& filter : filters)
    expected += chance_of_mistake(filter) * static_cast<double>(keys.size());
  if (static_cast<double>(found) <= expected) return false;
  // The number of mistakes has a Poisson distribution.
  double log_chance = -expected;
  for (std::int64_t i = 1; i <= found; ++i)
    log_chance += std::log(expected / static_cast<double>(i));
  return log_chance < std::log(0.005);
}

}  // namespace mlp
