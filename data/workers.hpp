#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <map>
#include <thread>

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail {

/// Threads that make batches 0 to count - 1, no more than `ahead` beyond the last one taken.
class Workers {
 public:
  struct Batch {
    std::vector<Tensor> parts;
    /// The bytes of the parts that are to be copied to a GPU, back to back.
    PinnedBuffer pinned = {};
  };

  Workers(std::function<Batch(std::int64_t)> make, std::int64_t count, int threads,
          std::int64_t ahead);

  /// Waits for that batch, and drops the earlier ones. Throws what making it threw.
  Batch take(std::int64_t index);

 private:
  void work(const std::stop_token& stop);

  std::function<Batch(std::int64_t)> make_;
  std::int64_t count_;
  std::int64_t ahead_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::int64_t, std::future<Batch>> started_;
  std::int64_t next_to_start_ = 0;
  std::int64_t next_to_take_ = 0;
  std::vector<std::jthread> threads_;  ///< Last, so that they end before the rest goes.
};

}  // namespace lockstep::detail
