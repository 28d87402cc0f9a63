#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include <lockstep/core/device.hpp>

namespace lockstep::detail {

/// Keeps freed blocks for reuse, so that a training step, which asks for the same sizes as the
/// step before, gets no memory from the system. Safe from several threads.
class CachingAllocator {
 public:
  explicit CachingAllocator(Device device) : device_(device) {}
  virtual ~CachingAllocator() = default;

  void* allocate(std::int64_t bytes);
  /// `bytes` is the size that the block was asked for with.
  void release(void* block, std::int64_t bytes);

  void release_cached();
  MemoryStats stats() const;
  void reset_peak();
  virtual std::optional<std::int64_t> system_free_bytes() { return std::nullopt; }

  /// Until `stop_reserving`, the blocks that this thread gets are set apart for a graph, which will
  /// write to them at every launch. Nobody else gets them for as long as the result lives.
  std::shared_ptr<void> start_reserving();
  void stop_reserving();

 protected:
  /// Null when the device is out of memory.
  virtual void* system_allocate(std::int64_t bytes) = 0;
  virtual void before_system_releases() {}
  virtual void system_release(void* block) = 0;

 private:
  /// A list for each size that blocks come in.
  struct FreeBlocks {
    struct List {
      std::int64_t size = 0;
      std::vector<void*> blocks;
    };
    std::vector<void*>& operator[](std::int64_t size);
    std::vector<List> lists;
  };

  void* take_cached(FreeBlocks& blocks, std::int64_t size);
  void* take_block(std::int64_t size);
  void release_cached_locked();

  Device device_;
  mutable std::mutex mutex_;
  FreeBlocks free_blocks_;
  std::unordered_map<void*, FreeBlocks*> reserved_;  ///< Where each reserved block goes when freed.
  FreeBlocks* reserving_ = nullptr;
  std::thread::id reserving_thread_;
  MemoryStats stats_;
};

}  // namespace lockstep::detail
