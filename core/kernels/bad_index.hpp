#pragma once

#include <cstdint>

namespace lockstep::detail {

/// Describes an index or a target that a kernel found out of range. A GPU kernel cannot throw, so
/// it writes one of these to device memory, and the host reads it later.
struct BadIndex {
  /// The op that was given the index.
  enum Kind : std::uint8_t {
    kNone,
    kLabel,  ///< `cross_entropy`.
    kIndexSelect,
    kEmbedding,
    kGather,
    kProbability,  ///< `binary_cross_entropy_with_logits`.
    kNllLabel,     ///< `nll_loss`.
    kRecomputed,   ///< `recompute`, which reports in this way that its result has changed.
  };

  int kind = kNone;           ///< A `Kind`. It is an int because `atomicCAS` needs one.
  std::int64_t position = 0;  ///< Where the index stands among the op's indices.
  std::int64_t value = 0;     ///< The index itself.
  std::int64_t limit = 0;     ///< Valid indices lie in [0, limit).
  double target = 0;          ///< For `kProbability`, this takes the place of `value`.

  /// Throws the `Error` that describes it.
  [[noreturn]] void raise() const;
};

}  // namespace lockstep::detail
