#include "split.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace mlp {
namespace {

/// Picks one of every 1 / `share` consecutive groups, and marks the first row of each.
std::vector<bool> pick_random_groups(const std::vector<std::int64_t>& first, double share,
                                     std::uint64_t seed) {
  std::vector<std::int64_t> sizes(first.size());
  for (const std::int64_t row : first) ++sizes[row];
  // A group that would fill the held-out rows by itself always trains.
  const double largest = std::max(2.0, share * static_cast<double>(first.size()));
  std::vector<std::int64_t> groups;
  for (std::int64_t row = 0; row < std::ssize(first); ++row) {
    if (sizes[row] > 0 && static_cast<double>(sizes[row]) <= largest) groups.push_back(row);
  }
  std::vector<bool> picked(first.size());
  for (std::uint64_t run = 0, start = 0; start < groups.size(); ++run) {
    const auto end = static_cast<std::uint64_t>(std::round(static_cast<double>(run + 1) / share));
    const std::uint64_t pick = start + Split::hash(Split::hash(seed) + run) % (end - start);
    if (pick < groups.size()) picked[groups[pick]] = true;
    start = end;
  }
  return picked;
}

/// Picks the groups whose rows are all among the latest `share`, and marks the first row of each.
std::vector<bool> pick_latest_groups(const std::vector<std::int64_t>& first,
                                     const std::vector<double>& times, double share) {
  std::vector<double> sorted = times;
  std::ranges::sort(sorted);
  const auto wanted = std::llround(share * static_cast<double>(sorted.size()));
  const auto cut = sorted.end() - std::max<std::int64_t>(wanted, 1);
  // Rows of one time stay together, so the cut moves to the nearer end of their run.
  const auto [low, high] = std::equal_range(sorted.begin(), sorted.end(), *cut);
  const bool moves_up = high != sorted.end() && (low == sorted.begin() || high - cut < cut - low);
  const double start = moves_up ? *high : *low;

  std::vector<bool> picked(first.size(), true);
  for (std::size_t row = 0; row < first.size(); ++row) {
    if (times[row] < start) picked[first[row]] = false;
  }
  return picked;
}

}  // namespace

std::vector<std::int64_t> first_of_each_group(const std::vector<std::uint64_t>& keys) {
  // This hash table of rows uses linear probing. It is several times as fast as sorting the keys.
  constexpr std::int64_t kFree = -1;
  std::vector<std::int64_t> table(std::bit_ceil(keys.size() + keys.size() / 2), kFree);
  const std::size_t mask = table.size() - 1;
  std::vector<std::int64_t> first(keys.size());
  for (std::int64_t row = 0; row < std::ssize(keys); ++row) {
    std::size_t slot = Split::hash(keys[row]) & mask;
    while (table[slot] != kFree && keys[table[slot]] != keys[row]) slot = (slot + 1) & mask;
    if (table[slot] == kFree) table[slot] = row;
    first[row] = table[slot];
  }
  return first;
}

std::vector<bool> hold_out(const RowFacts& rows, double share, std::uint64_t seed) {
  if (rows.keys.empty() || share <= 0 || share >= 1)
    return std::vector<bool>(rows.keys.size(), share >= 1);
  const std::vector<std::int64_t> first = first_of_each_group(rows.keys);
  std::vector<bool> held = rows.times.empty() ? pick_random_groups(first, share, seed)
                                              : pick_latest_groups(first, rows.times, share);
  for (std::size_t row = 0; row < held.size(); ++row) held[row] = held[first[row]];
  return held;
}

}  // namespace mlp
