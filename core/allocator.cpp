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
  return (bytes + step - 1) & -step;  // `step` is a power of two.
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

std::vector<void*>& CachingAllocator::FreeBlocks::operator[](std::int64_t size) {
  // A block's size is told by its length in bits, and the first four of them.
  const std::size_t shift = std::bit_width(static_cast<std::uint64_t>(size)) - 4;
  const std::size_t index = 8 * shift + (size >> shift);
  if (index >= lists.size()) lists.resize(index + 1);
  lists[index].size = size;
  return lists[index].blocks;
}

void* CachingAllocator::allocate(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  const std::int64_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  FreeBlocks* reserve = reserving_ != nullptr && reserving_thread_ == std::this_thread::get_id()
                            ? reserving_
                            : nullptr;
  void* block = reserve != nullptr ? take_cached(*reserve, size) : nullptr;
  if (block == nullptr) block = take_block(size);
  if (block == nullptr) {
    const std::optional<std::int64_t> free_bytes = system_free_bytes();
    fail("[allocate] {} is out of memory: {} bytes were asked for, and tensors hold {}{}", device_,
         bytes, stats_.allocated_bytes, free_bytes ? message("; {} are free", *free_bytes) : "");
  }
  if (reserve != nullptr) reserved_[block] = reserve;
  stats_.allocated_bytes += size;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  mark_usable(block, bytes, size);
  return block;
}

void* CachingAllocator::take_cached(FreeBlocks& blocks, std::int64_t size) {
  std::vector<void*>& cached = blocks[size];
  if (cached.empty()) return nullptr;
  void* block = cached.back();
  cached.pop_back();
  stats_.cached_bytes -= size;
  return block;
}

void* CachingAllocator::take_block(std::int64_t size) {
  if (void* block = take_cached(free_blocks_, size)) return block;
  ++stats_.system_allocations;
  if (void* block = system_allocate(size)) return block;
  // Freeing memory waits for the device, which a capture forbids.
  if (reserving_ != nullptr && reserving_thread_ == std::this_thread::get_id()) return nullptr;
  release_cached_locked();
  return system_allocate(size);
}

void CachingAllocator::release(void* block, std::int64_t bytes) {
  if (block == nullptr) return;
  const std::int64_t size = block_size(bytes);
  mark_usable(block, 0, size);
  const std::scoped_lock lock(mutex_);
  const auto reserved = reserved_.find(block);
  (reserved != reserved_.end() ? *reserved->second : free_blocks_)[size].push_back(block);
  stats_.allocated_bytes -= size;
  stats_.cached_bytes += size;
}

void CachingAllocator::release_cached() {
  const std::scoped_lock lock(mutex_);
  release_cached_locked();
}

void CachingAllocator::release_cached_locked() {
  before_system_releases();
  for (const auto& [size, blocks] : free_blocks_.lists) {
    for (void* block : blocks) system_release(block);
    stats_.cached_bytes -= size * std::ssize(blocks);
  }
  free_blocks_.lists.clear();
}

std::shared_ptr<void> CachingAllocator::start_reserving() {
  const std::scoped_lock lock(mutex_);
  if (reserving_ != nullptr) fail("[StepGraph] another step is being captured on {}", device_);
  reserving_ = new FreeBlocks;
  reserving_thread_ = std::this_thread::get_id();
  return std::shared_ptr<FreeBlocks>(reserving_, [this](FreeBlocks* reserve) {
    const std::scoped_lock giving_back(mutex_);
    std::erase_if(reserved_, [&](const auto& entry) { return entry.second == reserve; });
    for (const auto& [size, blocks] : reserve->lists) {
      for (void* block : blocks) free_blocks_[size].push_back(block);
    }
    delete reserve;
  });
}

void CachingAllocator::stop_reserving() {
  const std::scoped_lock lock(mutex_);
  reserving_ = nullptr;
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
