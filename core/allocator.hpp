#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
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

 protected:
  /// Null when the device is out of memory.
  virtual void* system_allocate(std::int64_t bytes) = 0;
  virtual void before_system_releases() {}
  virtual void system_release(void* block) = 0;
  virtual std::optional<std::int64_t> system_free_bytes() { return std::nullopt; }

 private:
  void* take_block(std::int64_t size);
  void release_cached_locked();

  Device device_;
  mutable std::mutex mutex_;
  std::unordered_map<std::int64_t, std::vector<void*>> free_blocks_by_size_;
  MemoryStats stats_;
};

}  // namespace lockstep::detail
