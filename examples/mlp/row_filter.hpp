#pragma once

#include <cstdint>
#include <set>
#include <vector>

namespace mlp {

/// Recognises the rows that trained a model, by their keys. It is a Bloom filter, so no row can be
/// read from it. It never misses a row that was added, and it mistakes about one in 2,000 other
/// rows for one of them.
struct RowFilter {
  /// A Bloom filter cannot grow, so each run that trains on new rows adds another.
  std::vector<std::vector<std::uint8_t>> filters;
  /// The low bits of the keys of those test rows that the filters would mistake. They let a later
  /// run find exactly the same test rows.
  std::set<std::uint32_t> exceptions;

  bool empty() const { return filters.empty(); }
  bool contains(std::uint64_t key) const;
  /// Adds the `training` keys, and makes sure that it mistakes none of the `test` keys.
  void add(const std::vector<std::uint64_t>& training, const std::vector<std::uint64_t>& test);
  /// Whether the filter contains more of the `keys` than its mistakes can explain.
  bool overlaps(std::vector<std::uint64_t> keys) const;
};

}  // namespace mlp
