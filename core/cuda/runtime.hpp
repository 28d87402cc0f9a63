#pragma once

// Wrappers for the CUDA runtime's devices, streams and events. docs/gpu.md lists the rules that the
// code in this folder follows.

#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

#include <cuda_runtime.h>

#include <lockstep/core/non_copyable.hpp>
#include <lockstep/core/stream.hpp>

namespace lockstep::detail::cuda {

/// Throws, with the caller's file and line, unless `status` is success. It does not use
/// std::source_location, which nvcc supports only from CUDA 12.2.
void check(cudaError_t status, const char* file = __builtin_FILE(), int line = __builtin_LINE());

/// Whether the calling thread is capturing a graph. If so, it must not query a stream or an event.
bool is_capturing();

/// One GPU, and the ways to wait for it.
///
/// CUDA keeps a current device for each thread, so code must call `select` before it uses a GPU.
/// The previous device is never restored, because that would create a context on GPU 0 in every
/// rank.
class Gpu {
 public:
  explicit Gpu(int index) : index_(index) {}

  int index() const { return index_; }
  void select() const { check(cudaSetDevice(index_)); }

  /// Receives the time waited so far, and throws if the wait can no longer succeed.
  using Watchdog = std::function<void(std::chrono::milliseconds waited)>;
  /// Has `watchdog` called repeatedly during every long wait for this GPU, until it is destroyed.
  void watch(const std::shared_ptr<Watchdog>& watchdog);

  /// Polls until `done` returns true or a watchdog throws. CUDA's own blocking waits are not used,
  /// because they never return if the GPU is in a collective whose peer has died.
  void wait_until(const std::function<bool()>& done) const;
  /// Like `wait_until`, but calls only `on_long_wait`, if that is given. It spins at first, so that
  /// a short wait ends promptly. After that, it sleeps and calls `on_long_wait` between polls.
  static void poll_until(const std::function<bool()>& done, const Watchdog& on_long_wait = {});
  /// Makes the host wait until `event` has passed.
  void wait_for(const Event& event) const;
  bool is_complete(const Event& event) const;
  /// Makes the host wait until all of this GPU's streams have finished their work.
  void wait_until_idle() const;

  /// The event at the end of the last graph that was launched. A graph may contain collectives, so
  /// code that waits for all collectives must wait for this too.
  Event last_graph() const;
  void set_last_graph(Event end);

 private:
  friend class CudaStream;

  int index_;
  mutable std::mutex streams_mutex_;
  std::vector<cudaStream_t> streams_;
  Event last_graph_;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<Watchdog>> watchdogs_;
};

/// A non-blocking CUDA stream. Lockstep never uses CUDA's default stream, whose work is not ordered
/// with that of non-blocking streams.
class CudaStream final : public Stream, NonCopyable {
 public:
  enum class Priority : std::uint8_t { Normal, High };

  explicit CudaStream(Gpu& gpu, Priority priority = Priority::Normal);
  ~CudaStream() override;

  /// Selects the stream's GPU, and returns the handle to pass to a CUDA call.
  cudaStream_t use() const {
    gpu_.select();
    return stream_;
  }

  Event record() override { return record_with(cudaEventDisableTiming); }
  Event record_time() override { return record_with(cudaEventDefault); }
  double seconds_between(const Event& start, const Event& end) override;
  void wait(const Event& event) override;
  bool is_complete(const Event& event) override { return gpu_.is_complete(event); }
  void synchronize() override;

 private:
  Event record_with(unsigned flags);

  Gpu& gpu_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace lockstep::detail::cuda
