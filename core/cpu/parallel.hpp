#pragma once

// Splitting a CPU kernel's loop among threads.

#include <algorithm>
#include <cstdint>
#include <functional>

namespace lockstep::detail::cpu {

/// The least work, in elements of an elementwise op, that is worth waking a thread for.
constexpr std::int64_t kElementsPerThread = 32768;

/// Returns how many blocks of `size` it takes to cover `count` items.
constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

using RangeBody = std::function<void(std::int64_t begin, std::int64_t end)>;
/// The part of `parallel_for` that starts the threads.
void run_in_parallel(std::int64_t count, std::int64_t max_threads, const RangeBody& body);

/// Calls `body(begin, end)` from several threads, on ranges that together cover [0, count).
/// `elements_per_item` estimates the work of one item. A small job runs on the calling thread
/// alone. If `body` throws, as it may for lack of memory, so does this.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t elements_per_item, const Body& body) {
  const std::int64_t max_threads = std::min(count, count * elements_per_item / kElementsPerThread);
  if (max_threads < 2) return body(0, count);
  run_in_parallel(count, max_threads, std::cref(body));
}

}  // namespace lockstep::detail::cpu
