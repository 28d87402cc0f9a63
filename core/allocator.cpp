#include <algorithm>
#include <bit>

#include <lockstep/core/allocator.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/page_heap.hpp>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace lockstep::detail {
namespace {

/// Tells AddressSanitizer that only the first `usable` bytes of the block may be accessed. Without
/// this, it would miss an access past a tensor's end or to a cached block.
void mark_usable([[maybe_unused]] void* block, [[maybe_unused]] std::int64_t usable,
                 [[maybe_unused]] std::int64_t size) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(block, size);
  ASAN_UNPOISON_MEMORY_REGION(block, usable);
#endif
}

}  // namespace

std::vector<void*>& CachingAllocator::FreeBlocks::operator[](std::int64_t size) {
  // A block size has at most four significant bits. Those bits and their position give the index.
  const std::size_t shift = std::bit_width(static_cast<std::uint64_t>(size)) - 4;
  const std::size_t index = 8 * shift + (size >> shift);
  if (index >= lists.size()) lists.resize(index + 1);
  lists[index].size = size;
  return lists[index].blocks;
}

bool CachingAllocator::uses_heap(std::int64_t bytes) const {
  return heap_ != nullptr && bytes >= 8 * PageHeap::kUnit;
}

/// Rounds a request up to a block size. Outside the heap, there are eight sizes from one power of
/// two to the next, so that nearly equal requests share blocks. At most an eighth of a large block
/// is wasted.
std::int64_t CachingAllocator::block_size(std::int64_t bytes) const {
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  const std::int64_t step =
      uses_heap(bytes) ? PageHeap::kUnit : std::max<std::int64_t>(64, power / 8);
  return (bytes + step - 1) & -step;  // `step` is a power of two.
}

void* CachingAllocator::allocate(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  const std::int64_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  FreeBlocks* pool = reserving_ != nullptr && reserving_thread_ == std::this_thread::get_id()
                         ? reserving_
                         : nullptr;
  void* block = pool != nullptr ? take_cached(*pool, size) : nullptr;
  if (block == nullptr) block = uses_heap(size) ? take_from_heap(size) : take_block(size);
  if (block == nullptr) {
    const std::optional<std::int64_t> free_bytes = system_free_bytes();
    fail("[allocate] {} is out of memory: {} bytes were asked for, and tensors hold {}{}", device_,
         bytes, stats_.allocated_bytes, free_bytes ? message("; {} are free", *free_bytes) : "");
  }
  if (pool != nullptr) reserved_[block] = pool;
  stats_.allocated_bytes += size;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  mark_usable(block, bytes, size);
  return block;
}

void* CachingAllocator::take_from_heap(std::int64_t size) {
  if (void* block = heap_->take(size)) return block;
  ++stats_.system_allocations;
  if (!heap_->grow(size)) {
    release_cached();
    if (!heap_->grow(size)) return nullptr;
  }
  return heap_->take(size);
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
  // Empty the cache and try again, but not during a graph capture. Freeing memory waits for the
  // device, and CUDA forbids that while it captures.
  if (reserving_ != nullptr && reserving_thread_ == std::this_thread::get_id()) return nullptr;
  release_cached();
  return system_allocate(size);
}

void CachingAllocator::release(void* block, std::int64_t bytes) {
  if (block == nullptr) return;
  const std::int64_t size = block_size(bytes);
  mark_usable(block, 0, size);
  const std::scoped_lock lock(mutex_);
  stats_.allocated_bytes -= size;
  if (uses_heap(size)) return heap_->give_back(block, size);
  const auto reserved = reserved_.find(block);
  try {
    (reserved != reserved_.end() ? *reserved->second : free_blocks_)[size].push_back(block);
    stats_.cached_bytes += size;
  } catch (const std::bad_alloc&) {
    // The list cannot grow, and a destructor must not throw. A GPU may still be using its block, so
    // only the CPU's can be freed here.
    if (device_.is_cpu()) system_release(block);
  }
}

void CachingAllocator::release_cached() {
  const std::scoped_lock lock(mutex_);
  before_system_releases();
  for (const auto& [size, blocks] : free_blocks_.lists) {
    for (void* block : blocks) system_release(block);
    stats_.cached_bytes -= size * std::ssize(blocks);
  }
  free_blocks_.lists.clear();
  if (heap_ != nullptr) heap_->shrink();
}

std::shared_ptr<void> CachingAllocator::start_reserving() {
  const std::scoped_lock lock(mutex_);
  if (reserving_ != nullptr) fail("[StepGraph] another step is being captured on {}", device_);
  reserving_ = new FreeBlocks;
  reserving_thread_ = std::this_thread::get_id();
  // When the graph drops the pool, its blocks go back to the shared cache.
  return std::shared_ptr<FreeBlocks>(reserving_, [this](FreeBlocks* pool) {
    const std::scoped_lock deleter_lock(mutex_);
    std::erase_if(reserved_, [&](const auto& entry) { return entry.second == pool; });
    for (const auto& [size, blocks] : pool->lists) {
      for (void* block : blocks) free_blocks_[size].push_back(block);
    }
    delete pool;
  });
}

void CachingAllocator::stop_reserving() {
  const std::scoped_lock lock(mutex_);
  reserving_ = nullptr;
}

MemoryStats CachingAllocator::stats() const {
  const std::scoped_lock lock(mutex_);
  MemoryStats stats = stats_;
  if (heap_ != nullptr) stats.cached_bytes += heap_->free_bytes();
  return stats;
}

void CachingAllocator::reset_peak() {
  const std::scoped_lock lock(mutex_);
  stats_.peak_allocated_bytes = stats_.allocated_bytes;
}

}  // namespace lockstep::detail
