#pragma once

// The CUDA runtime, as the back end uses it. docs/gpu.md lists the rules that shape this folder.

#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

#include <cuda_runtime.h>

#include <lockstep/core/stream.hpp>

namespace lockstep::detail::cuda {

/// Throws unless `status` is success. nvcc knows std::source_location only from CUDA 12.2.
void check(cudaError_t status, const char* file = __builtin_FILE(), int line = __builtin_LINE());

/// Whether the calling thread is capturing a graph. It may then not ask how far the GPU has got.
bool is_capturing();

/// One GPU. The current device belongs to the thread, so all that touches a GPU selects it first.
/// Nothing restores the one before: that would make a context on GPU 0 in every rank.
class Gpu {
 public:
  explicit Gpu(int index) : index_(index) {}

  int index() const { return index_; }
  void select() const { check(cudaSetDevice(index_)); }

  /// Is given the time waited so far, and throws to end a wait that can no longer succeed.
  using Watchdog = std::function<void(std::chrono::milliseconds waited)>;
  /// `watchdog` is consulted during every wait for this GPU, for as long as it lives.
  void watch(const std::shared_ptr<Watchdog>& watchdog);

  /// Polls until `done`. CUDA's own blocking waits are not used: behind a collective whose peer
  /// has died, they would never return.
  void wait_until(const std::function<bool()>& done) const;
  /// The same without the watchdogs, for a thread whose work another one is watching.
  static void poll_until(const std::function<bool()>& done);
  void wait_for(const Event& event) const;
  bool has_passed(const Event& event) const;
  /// For all its streams.
  void wait_until_idle() const;

  /// The end of the latest graph that was launched. Collectives run in there too.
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

/// A non-blocking stream. The default stream is never used, since it has no order with these.
class CudaStream final : public Stream {
 public:
  enum class Priority : std::uint8_t { Normal, High };

  explicit CudaStream(Gpu& gpu, Priority priority = Priority::Normal);
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() override;

  /// Selects the stream's GPU, ready for a call that takes the result.
  cudaStream_t use() const {
    gpu_.select();
    return stream_;
  }

  Event record() override { return record_with(cudaEventDisableTiming); }
  Event record_time() override { return record_with(cudaEventDefault); }
  double seconds_between(const Event& start, const Event& end) override;
  void wait(const Event& event) override;
  bool has_passed(const Event& event) override { return gpu_.has_passed(event); }
  void synchronize() override;

 private:
  Event record_with(unsigned flags);

  Gpu& gpu_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace lockstep::detail::cuda
