#include <algorithm>
#include <bit>

#include <lockstep/core/allocator.hpp>
#include <lockstep/core/message.hpp>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace lockstep::detail {
namespace {

/// Eight sizes per doubling: nearly equal requests share blocks, and at most an eighth is wasted.
std::int64_t block_size(std::int64_t bytes) {
  const auto step = std::max<std::int64_t>(
      64, static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8));
  return (bytes + step - 1) / step * step;
}

/// Tells AddressSanitizer which bytes a tensor owns; the cache would otherwise hide wild accesses.
void mark_usable([[maybe_unused]] void* block, [[maybe_unused]] std::int64_t usable,
                 [[maybe_unused]] std::int64_t size) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(block, size);
  ASAN_UNPOISON_MEMORY_REGION(block, usable);
#endif
}

}  // namespace

void* CachingAllocator::allocate(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  const std::int64_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  void* block = take_block(size);
  if (block == nullptr) {
    const std::optional<std::int64_t> free_bytes = system_free_bytes();
    fail("[allocate] {} is out of memory: {} bytes were asked for, and tensors hold {}{}", device_,
         bytes, stats_.allocated_bytes, free_bytes ? message("; {} are free", *free_bytes) : "");
  }
  stats_.allocated_bytes += size;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  mark_usable(block, bytes, size);
  return block;
}

void* CachingAllocator::take_block(std::int64_t size) {
  if (auto& cached = free_blocks_by_size_[size]; !cached.empty()) {
    void* block = cached.back();
    cached.pop_back();
    stats_.cached_bytes -= size;
    return block;
  }
  ++stats_.system_allocations;
  if (void* block = system_allocate(size)) return block;
  release_cached_locked();
  return system_allocate(size);
}

void CachingAllocator::release(void* block, std::int64_t bytes) {
  if (block == nullptr) return;
  const std::int64_t size = block_size(bytes);
  mark_usable(block, 0, size);
  const std::scoped_lock lock(mutex_);
  free_blocks_by_size_[size].push_back(block);
  stats_.allocated_bytes -= size;
  stats_.cached_bytes += size;
}

void CachingAllocator::release_cached() {
  const std::scoped_lock lock(mutex_);
  release_cached_locked();
}

void CachingAllocator::release_cached_locked() {
  before_system_releases();
  for (const auto& [size, blocks] : free_blocks_by_size_) {
    for (void* block : blocks) system_release(block);
  }
  free_blocks_by_size_.clear();
  stats_.cached_bytes = 0;
}

MemoryStats CachingAllocator::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void CachingAllocator::reset_peak() {
  const std::scoped_lock lock(mutex_);
  stats_.peak_allocated_bytes = stats_.allocated_bytes;
}

}  // namespace lockstep::detail
