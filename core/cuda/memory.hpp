#pragma once

// GPU memory, and copies to it from the host.

#include <array>
#include <cstddef>
#include <deque>
#include <map>

#include <lockstep/core/allocator.hpp>
#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail::cuda {

/// Allocates GPU memory. Every block belongs to the compute stream. So a freed block can be reused
/// at once: its new owner's kernels are queued after its old owner's.
///
/// Code that uses a block on another stream must keep the block alive until the compute stream has
/// waited for that work.
class DeviceAllocator final : public CachingAllocator {
 public:
  explicit DeviceAllocator(const Gpu& gpu)
      : CachingAllocator(Device::cuda(gpu.index())), gpu_(gpu) {}

 private:
  void* system_allocate(std::int64_t bytes) override;
  /// cudaFree waits for the whole GPU, and no watchdog can interrupt it. So wait here first.
  void before_system_releases() override { gpu_.wait_until_idle(); }
  void system_release(void* block) override;
  std::optional<std::int64_t> system_free_bytes() override;

  const Gpu& gpu_;
};

/// Copies ordinary host memory to the GPU through a ring of pinned buffers. The host waits for the
/// GPU only when every buffer in the ring is still in use.
class Uploader {
 public:
  explicit Uploader(const Gpu& gpu);

  void upload(const void* host, const Array& out, CudaStream& stream);

 private:
  static constexpr std::size_t kBufferBytes = 1 << 20;

  struct Buffer {
    void* pinned = nullptr;
    Event read;  ///< Passes when the GPU has read the buffer, which may then be refilled.
  };

  const Gpu& gpu_;

  std::mutex mutex_;
  std::array<Buffer, 32> ring_;
  std::size_t uses_ = 0;
};

/// Copies a loader's batches to the GPU, each from its own pinned buffer. However large a batch is,
/// the host waits only when it is several batches ahead of the GPU.
class BatchUploader {
 public:
  explicit BatchUploader(const Gpu& gpu) : gpu_(gpu) {}

  /// Returns a pinned buffer, which goes back to a pool when it is dropped. The pool is never
  /// freed, because freeing pinned memory waits for the whole GPU.
  PinnedBuffer buffer(std::int64_t bytes);
  /// Queues the copies on `stream`, and returns an event that passes when they are done.
  Event upload(PinnedBuffer from, std::span<const Array> out, CudaStream& stream);

 private:
  static constexpr std::size_t kMaxInFlight = 3;

  /// Drops the buffers that the GPU has finished reading. Waits if more than `limit` would remain.
  void retire(std::size_t limit);

  const Gpu& gpu_;
  std::mutex free_mutex_;
  std::multimap<std::size_t, std::byte*> free_;  ///< The unused buffers, by size.
  std::mutex in_flight_mutex_;
  std::deque<std::pair<Event, PinnedBuffer>> in_flight_;
};

}  // namespace lockstep::detail::cuda
