#pragma once

#include <cstdint>
#include <optional>

namespace mlp {

/// Holds out one of every five consecutive rows for testing, chosen by a seed. This works without
/// knowing the number of rows. In a file that is sorted by class, it takes a fifth of each class.
struct Split {
  static constexpr std::int64_t kGroup = 5;

  std::optional<std::uint64_t> seed;  ///< If there is no seed, no row is held out.

  bool is_test(std::int64_t row) const {
    if (!seed) return false;
    return hash(hash(*seed) + row / kGroup) % kGroup == static_cast<std::uint64_t>(row % kGroup);
  }

  /// The mixing function of the SplitMix64 generator.
  static std::uint64_t hash(std::uint64_t bits) {
    bits += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }
};

}  // namespace mlp
