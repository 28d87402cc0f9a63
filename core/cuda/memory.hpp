#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <map>

#include <lockstep/core/allocator.hpp>
#include <lockstep/core/cuda/runtime.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail::cuda {

/// Every block belongs to the compute stream, which is what makes it safe to reuse a freed block
/// at once: the new owner's kernels queue behind the old one's. Whoever lends a block to another
/// stream must hold it until the compute stream has waited for that one.
class DeviceAllocator final : public CachingAllocator {
 public:
  explicit DeviceAllocator(const Gpu& gpu)
      : CachingAllocator(Device::cuda(gpu.index())), gpu_(gpu) {}

 private:
  void* system_allocate(std::int64_t bytes) override;
  /// cudaFree waits for the whole GPU, where no watchdog could end it.
  void before_system_releases() override { gpu_.wait_until_idle(); }
  void system_release(void* block) override;
  std::optional<std::int64_t> system_free_bytes() override;

  const Gpu& gpu_;
};

/// Copies from ordinary host memory without waiting for the GPU, through a ring of pinned buffers.
/// The host waits only when it is a whole ring ahead.
class Uploader {
 public:
  explicit Uploader(const Gpu& gpu);

  void upload(const void* host, const Array& out, CudaStream& stream);

 private:
  static constexpr std::size_t kBufferBytes = 1 << 20;

  struct Buffer {
    void* pinned = nullptr;
    Event read;  ///< The GPU reads it later, so it must not be refilled until this has passed.
  };

  const Gpu& gpu_;

  std::mutex mutex_;
  std::array<Buffer, 32> ring_;
  std::size_t uses_ = 0;
};

/// Copies a loader's batches, each through a pinned buffer of its own. So however large a batch is,
/// the host waits only when it is several batches ahead of the GPU.
class BatchUploader {
 public:
  explicit BatchUploader(const Gpu& gpu) : gpu_(gpu) {}

  /// The buffer comes back for reuse when it is dropped. Pinned memory is never freed, since that
  /// would wait for the whole GPU.
  PinnedBuffer buffer(std::int64_t bytes);
  Event upload(PinnedBuffer from, std::span<const Array> out, CudaStream& stream);

 private:
  static constexpr std::size_t kMostInFlight = 3;

  /// Drops the buffers that the GPU has finished reading, and waits until at most `most` are left.
  void retire(std::size_t most);

  const Gpu& gpu_;
  std::mutex free_mutex_;
  std::multimap<std::size_t, std::byte*> free_;  ///< By size.
  std::mutex in_flight_mutex_;
  std::deque<std::pair<Event, PinnedBuffer>> in_flight_;
};

}  // namespace lockstep::detail::cuda
