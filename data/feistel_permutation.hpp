#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include <lockstep/core/hash.hpp>

namespace lockstep::detail {

/// A random permutation of 0 to `size - 1` that computes each element when it is asked for, and so
/// takes no memory. Checkpoints rely on its values, so they must never change.
///
/// A Feistel network splits a number's bits into two halves. In each round, it XORs one half with a
/// hash of the other, and swaps them. Every round can be undone, so no two numbers get one result.
class FeistelPermutation {
 public:
  FeistelPermutation(std::int64_t size, std::uint64_t key)
      : size_(size),
        key_(key),
        half_bits_(std::max<int>((std::bit_width(size_) + 1) / 2, kMinHalfBits)) {}

  std::int64_t operator[](std::int64_t position) const {
    // The network permutes a larger range. Applying it again until the result is in range, which is
    // called cycle walking, is still one-to-one.
    std::uint64_t value = scramble(position);
    while (value >= size_) value = scramble(value);
    return static_cast<std::int64_t>(value);
  }

 private:
  // With fewer bits or rounds, some orders of a small dataset would be more likely than others.
  static constexpr int kMinHalfBits = 4;
  static constexpr int kRounds = 8;

  std::uint64_t scramble(std::uint64_t value) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    std::uint64_t high = value >> half_bits_, low = value & mask;
    for (int round = 0; round < kRounds; ++round) {
      high ^= mix(mix(key_, round), low) & mask;
      std::swap(high, low);
    }
    return high << half_bits_ | low;
  }

  std::uint64_t size_;
  std::uint64_t key_;
  int half_bits_;
};

/// The key of the permutation that a sampler with this seed uses in this epoch.
inline std::uint64_t permutation_key(std::uint64_t seed, std::int64_t epoch) {
  return mix(mix(4, seed), epoch);
}

}  // namespace lockstep::detail
