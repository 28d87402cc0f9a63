#pragma once

#include <cstdint>

namespace lockstep::detail {

/// An index that a kernel found out of range. A GPU leaves one of these for the host to find.
struct BadIndex {
  enum Kind : std::uint8_t { kNone, kLabel, kIndexSelect, kEmbedding, kGather };

  int kind = kNone;           ///< An int, which is what a GPU can swap atomically.
  std::int64_t position = 0;  ///< Its place among the indices.
  std::int64_t value = 0;
  std::int64_t limit = 0;

  [[noreturn]] void raise() const;
};

}  // namespace lockstep::detail
