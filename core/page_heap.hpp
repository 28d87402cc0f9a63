#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include <lockstep/core/non_copyable.hpp>

namespace lockstep::detail {

/// Keeps the CPU's large blocks side by side, so that memory which was freed at one size can be
/// used again at another. In a training step, the gradients then take the place of the activations.
///
/// It gives out the lowest free range that is large enough, and merges free neighbours. That is
/// known as address-ordered first fit. It is not thread-safe.
class PageHeap : NonCopyable {
 public:
  /// Every size must be a multiple of this, which is itself a whole number of pages.
  static constexpr std::int64_t kUnit = 64 << 10;

  ~PageHeap();

  /// Returns a block, or null if no free range is large enough.
  void* take(std::int64_t bytes);
  /// Frees a block that `take` returned.
  void give_back(void* block, std::int64_t bytes);
  /// After `take(bytes)` has failed, gets enough memory from the system for it to succeed. Returns
  /// false if it cannot.
  bool grow(std::int64_t bytes);
  /// Returns all free ranges to the system.
  void shrink();
  /// Returns the total size of the free ranges.
  std::int64_t free_bytes() const { return free_bytes_; }

 private:
  bool reserve(std::int64_t bytes);
  void drop_reservation();

  std::map<std::byte*, std::int64_t> free_;  ///< The start and the size of each free range.
  std::int64_t free_bytes_ = 0;
  /// The addresses that the heap can grow into. They have no memory behind them yet.
  std::byte* reserved_ = nullptr;
  std::int64_t reserved_bytes_ = 0;
};

}  // namespace lockstep::detail
