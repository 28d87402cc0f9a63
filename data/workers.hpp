#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <map>
#include <thread>

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail {

/// A loader's worker threads. They fetch batches 0 to `count - 1` in order, and stay at most
/// `prefetch` batches ahead of the last one that was taken.
class Workers {
 public:
  struct Batch {
    std::vector<Tensor> tensors;
    /// The bytes of those tensors that will be copied to a GPU, one tensor after another.
    PinnedBuffer pinned = {};
  };

  Workers(std::function<Batch(std::int64_t)> fetch, std::int64_t count, int threads,
          std::int64_t prefetch);

  /// Waits for batch `index` and returns it, discarding any earlier ones. If fetching the batch
  /// threw an exception, this rethrows it.
  Batch take(std::int64_t index);

 private:
  void work(const std::stop_token& stop);

  std::function<Batch(std::int64_t)> fetch_;
  std::int64_t count_;
  std::int64_t prefetch_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::int64_t, std::future<Batch>> started_;
  std::int64_t next_to_start_ = 0;
  std::int64_t next_to_take_ = 0;
  /// Declared last, so that the threads are joined before the members that they use are destroyed.
  std::vector<std::jthread> threads_;
};

}  // namespace lockstep::detail
