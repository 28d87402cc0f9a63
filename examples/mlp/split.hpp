#pragma once

#include <cstdint>
#include <optional>

namespace mlp {

/// Holds out one of every five consecutive rows for testing, chosen by a seed. That needs no count
/// of the rows, and gives a sorted file's classes their fair shares.
struct Split {
  static constexpr std::int64_t kGroup = 5;

  std::optional<std::uint64_t> seed;  ///< Without one, no row is held out.

  bool is_test(std::int64_t row) const {
    if (!seed) return false;
    return mixed(mixed(*seed) + row / kGroup) % kGroup == static_cast<std::uint64_t>(row % kGroup);
  }

  /// SplitMix64's hash.
  static std::uint64_t mixed(std::uint64_t bits) {
    bits += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }
};

}  // namespace mlp
