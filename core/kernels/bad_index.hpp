#pragma once

#include <cstdint>

namespace lockstep::detail {

/// Describes an index that a kernel found out of range. A GPU kernel cannot throw, so it writes one
/// of these to device memory, and the host reads it later.
struct BadIndex {
  /// The op that was given the index. `kLabel` stands for `cross_entropy`.
  enum Kind : std::uint8_t { kNone, kLabel, kIndexSelect, kEmbedding, kGather };

  int kind = kNone;           ///< A `Kind`. It is an int because `atomicCAS` needs one.
  std::int64_t position = 0;  ///< Where the index stands among the op's indices.
  std::int64_t value = 0;     ///< The index itself.
  std::int64_t limit = 0;     ///< Valid indices lie in [0, limit).

  /// Throws the `Error` that describes it.
  [[noreturn]] void raise() const;
};

}  // namespace lockstep::detail
