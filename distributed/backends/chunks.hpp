#pragma once

// Divides arrays into ranges of bytes, for the CPU transports.

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

using Bytes = std::span<std::byte>;
/// One range of bytes for each rank of a group.
using Chunks = std::vector<Bytes>;

/// Returns up to `length` bytes of `all` from `start` on, or none if `start` is past the end.
inline Bytes chunk_at(Bytes all, std::int64_t start, std::int64_t length) {
  const Bytes rest = all.subspan(std::min<std::int64_t>(start, std::ssize(all)));
  return rest.first(std::min<std::int64_t>(length, std::ssize(rest)));
}

/// Returns each rank's bytes of `whole`, and the length of the longest chunk. `starts` counts
/// elements.
inline std::pair<Chunks, std::int64_t> chunks_by_rank(const Array& whole,
                                                      std::span<const std::int64_t> starts) {
  const std::int64_t width = element_size(whole.dtype());
  Chunks parts;
  std::int64_t longest = 0;
  for (std::size_t r = 0; r + 1 < starts.size(); ++r) {
    parts.push_back(
        chunk_at(whole.host_bytes(), starts[r] * width, (starts[r + 1] - starts[r]) * width));
    longest = std::max<std::int64_t>(longest, std::ssize(parts.back()));
  }
  return {parts, longest};
}

}  // namespace lockstep::detail
