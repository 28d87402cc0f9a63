#pragma once

// Chooses the rows that are held out from training. docs/scores.md gives the rules.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace mlp {

/// The values of --split.
enum class SplitKind : std::uint8_t { Random, Last };

/// The share of the rows that is held out for testing.
inline constexpr double kTestShare = 0.2;

/// Says by its number whether a row is held out for testing. It is cheap to copy.
struct Split {
  static constexpr std::int64_t kGroup = 5;

  /// Holds out one of every five consecutive rows. This works without knowing the number of rows,
  /// and in a file that is sorted by class, it takes a fifth of each class. If there is no seed,
  /// no row is held out.
  std::optional<std::uint64_t> seed;
  /// If this is set, it marks the rows to hold out in place of the seed's choice.
  std::shared_ptr<const std::vector<bool>> chosen = {};

  bool is_test(std::int64_t row) const {
    if (chosen) return row < std::ssize(*chosen) && (*chosen)[row];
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

/// What the choice of held-out rows depends on. Each vector has one value for each row.
struct RowFacts {
  /// Rows with equal keys are repeats. They form a group, which is held out whole or not at all.
  std::vector<std::uint64_t> keys;
  /// If this is not empty, the rows with the latest times are held out, instead of random ones.
  std::vector<double> times = {};
};

/// Returns for each row the first row that has the same key.
std::vector<std::int64_t> first_of_each_group(const std::vector<std::uint64_t>& keys);

/// Marks about `share` of the rows as held out. Without repeats or times, a share of a fifth gives
/// the rows of `Split{seed}`.
std::vector<bool> hold_out(const RowFacts& rows, double share, std::uint64_t seed);

}  // namespace mlp
