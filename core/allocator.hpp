#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include <lockstep/core/device.hpp>

namespace lockstep::detail {

class PageHeap;

/// Allocates one device's memory, and keeps freed blocks for reuse. A training step asks for the
/// same sizes as the step before, so it needs no new memory from the system.
///
/// Each backend derives from this class and supplies the system calls. It is thread-safe.
class CachingAllocator {
 public:
  /// Large blocks come from `heap` if it is given. Any other block is reused only at its own size.
  explicit CachingAllocator(Device device, PageHeap* heap = nullptr)
      : device_(device), heap_(heap) {}
  virtual ~CachingAllocator() = default;

  /// Returns a block of at least `bytes`, or null for 0 bytes. Throws if the device is out of
  /// memory.
  void* allocate(std::int64_t bytes);
  /// Puts a block into the cache. `bytes` must be the size that was passed to `allocate`.
  void release(void* block, std::int64_t bytes);

  /// Returns the cached blocks to the system, except those that are reserved for a graph.
  void release_cached();
  /// Returns the counters that `memory_stats` reports.
  MemoryStats stats() const;
  /// Sets the peak to the bytes that are allocated now.
  void reset_peak();
  /// Returns the bytes that the device has left, if it can tell.
  virtual std::optional<std::int64_t> system_free_bytes() { return std::nullopt; }

  /// Starts a private pool for a captured graph. Until `stop_reserving`, every block that this
  /// thread allocates joins the pool. Those blocks are not given to anyone else while the result
  /// lives, even after they are freed, because the graph writes to them at every launch. Throws if
  /// another pool is being filled.
  std::shared_ptr<void> start_reserving();
  /// Stops adding blocks to the pool that `start_reserving` began.
  void stop_reserving();

 protected:
  /// Gets a new block from the system. Returns null if the device is out of memory.
  virtual void* system_allocate(std::int64_t bytes) = 0;
  /// Runs once before the cached blocks are passed to `system_release`.
  virtual void before_system_releases() {}
  /// Returns a block to the system.
  virtual void system_release(void* block) = 0;

 private:
  /// The cached blocks, in one list for each block size.
  struct FreeBlocks {
    struct List {
      std::int64_t size = 0;
      std::vector<void*> blocks;
    };
    std::vector<void*>& operator[](std::int64_t size);
    std::vector<List> lists;
  };

  bool uses_heap(std::int64_t bytes) const;
  std::int64_t block_size(std::int64_t bytes) const;
  void* take_from_heap(std::int64_t size);
  void* take_cached(FreeBlocks& blocks, std::int64_t size);
  void* take_block(std::int64_t size);

  Device device_;
  PageHeap* heap_;
  /// It is recursive because `allocate` may call `release_cached`, and that may run deferred
  /// kernels, which allocate.
  mutable std::recursive_mutex mutex_;
  FreeBlocks free_blocks_;
  /// The private pool that each reserved block returns to when it is freed.
  std::unordered_map<void*, FreeBlocks*> reserved_;
  FreeBlocks* reserving_ = nullptr;  ///< The private pool that is being filled, if any.
  std::thread::id reserving_thread_;
  MemoryStats stats_;
};

}  // namespace lockstep::detail
