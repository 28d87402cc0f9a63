#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/non_copyable.hpp>
#include <lockstep/core/stream.hpp>

namespace lockstep::detail {

class WorkQueue;

/// The state behind a `dist::Work`: one queued operation and its outcome.
struct WorkState : NonCopyable {
  ~WorkState();

  /// Makes later kernels on the compute stream wait for this work, and then frees `body`. Until
  /// then another stream may be using the arrays in `body`, so the allocator must not reuse them.
  void join_compute_stream();

  std::function<void(WorkState&)> body;
  WorkQueue* queue = nullptr;
  Stream* compute_stream = nullptr;

  // Running the work sets these four.
  Tensor result;
  Event finished;
  std::exception_ptr error;
  bool done = false;

  bool error_claimed = false;  ///< True once the error was seen, or the work was abandoned.
  /// Makes a use of the tensor wait for this work; see core/background_write.hpp.
  std::shared_ptr<const void> background_write;
};

/// Runs work items one at a time, in order. A thread that waits for an item runs the queue itself
/// if no other thread is doing so. So a blocking collective needs no switch of threads, and the
/// helper thread is created only when background work first needs it.
class WorkQueue : NonCopyable {
 public:
  ~WorkQueue();

  /// Queues `work`. It need not begin until a thread waits for it or calls `start_helper`.
  void submit(std::shared_ptr<WorkState> work);
  /// Finishes the earlier items, and then runs `work` on the calling thread.
  void run_here(std::shared_ptr<WorkState> work);
  /// Makes the helper thread run the queued items.
  void start_helper();
  /// Returns true if all items are done. The submitting thread may then run its next operation
  /// directly, without queueing it.
  bool is_idle() const { return unfinished_ == 0; }
  /// Returns once `work` is done. It does not throw the work's error.
  void wait(const WorkState& work);
  bool is_done(const WorkState& work);

  /// Finishes all items, and returns the first error that nobody has claimed.
  std::exception_ptr drain();
  /// Returns true if no item and no unclaimed error is left.
  bool is_drained();

  /// Returns true if the calling thread is the helper thread of some queue.
  static bool on_helper_thread();
  /// Returns true if the calling thread is a helper thread, and its rank is blocked waiting for it.
  static bool helper_is_awaited();

 private:
  void push(std::shared_ptr<WorkState> work);
  void run_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& finished);
  std::exception_ptr unclaimed_error();

  std::mutex mutex_;
  std::condition_variable changed_;  // Notified when an item is done.
  std::condition_variable helper_needed_;
  std::deque<std::shared_ptr<WorkState>> queue_;
  std::vector<std::shared_ptr<WorkState>> failed_;
  bool busy_ = false;
  bool closing_ = false;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> waiting_callers_ = 0;
  std::thread helper_;
};

}  // namespace lockstep::detail
