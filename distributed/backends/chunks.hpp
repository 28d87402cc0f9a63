#pragma once

// Divides arrays into ranges of bytes, for the CPU transports.

#include <algorithm>
#include <span>
#include <vector>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;
/// One range of bytes for each rank of a group, or for each of its hosts.
using Chunks = std::vector<Bytes>;

/// Returns up to `length` bytes of `all` from `start` on, or none if `start` is past the end.
inline Bytes chunk_at(Bytes all, std::int64_t start, std::int64_t length) {
  const Bytes rest = all.subspan(std::min<std::int64_t>(start, std::ssize(all)));
  return rest.first(std::min<std::int64_t>(length, std::ssize(rest)));
}

/// Divides `all` into `count` chunks of one length, which is a multiple of `unit`. The last ones
/// may be shorter or empty.
inline Chunks equal_chunks(Bytes all, int count, std::int64_t unit = 1) {
  const std::int64_t length = (std::ssize(all) + count * unit - 1) / (count * unit) * unit;
  Chunks chunks(count);
  for (int i = 0; i < count; ++i) chunks[i] = chunk_at(all, i * length, length);
  return chunks;
}

/// Returns each rank's bytes of `whole`. `starts` counts elements.
inline Chunks chunks_by_rank(const Array& whole, std::span<const std::int64_t> starts) {
  const std::int64_t width = element_size(whole.dtype());
  Chunks parts;
  for (std::size_t r = 0; r + 1 < starts.size(); ++r) {
    parts.push_back(
        chunk_at(whole.host_bytes(), starts[r] * width, (starts[r + 1] - starts[r]) * width));
  }
  return parts;
}

/// Returns the length of the longest chunk. There must be at least one.
inline std::int64_t longest_of(const Chunks& chunks) {
  return std::ssize(std::ranges::max(chunks, {}, &Bytes::size));
}

}  // namespace lockstep::detail
