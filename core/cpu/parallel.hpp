#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace lockstep::detail::cpu {

/// A thread is worth waking for about this many elements.
constexpr std::int64_t kElementsPerThread = 32768;

using RangeBody = std::function<void(std::int64_t begin, std::int64_t end)>;
void share_among_threads(std::int64_t count, std::int64_t max_threads, const RangeBody& body);

/// Calls `body(begin, end)` on ranges that cover [0, count), where an item stands for
/// `elements_per_item` elements of work. Small jobs stay on this thread. `body` must not throw.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t elements_per_item, const Body& body) {
  const std::int64_t max_threads = std::min(count, count * elements_per_item / kElementsPerThread);
  if (max_threads < 2) return body(0, count);
  share_among_threads(count, max_threads, std::cref(body));
}

}  // namespace lockstep::detail::cpu
