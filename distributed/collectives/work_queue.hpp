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
#include <lockstep/core/stream.hpp>

namespace lockstep::detail {

class WorkQueue;

struct WorkState {
  WorkState() = default;
  WorkState(const WorkState&) = delete;
  WorkState& operator=(const WorkState&) = delete;
  ~WorkState();

  /// Makes the device's later work wait for this task's. Until then the arrays that `body` holds
  /// are lent to another stream, and the allocator must not have them back.
  void join_compute_stream();

  std::function<void(WorkState&)> body;
  WorkQueue* queue = nullptr;
  Stream* compute_stream = nullptr;

  // Set by running it.
  Tensor result;
  Event finished;
  std::exception_ptr error;
  bool done = false;

  bool error_claimed = false;  ///< Someone has seen its error, or does not want to.
};

/// Runs tasks one at a time, in order. A thread that waits for a task runs it itself if it can,
/// so blocking calls never pay for a hand-over, and the helper thread exists only once it is used.
class WorkQueue {
 public:
  WorkQueue() = default;
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue();

  /// The task may not begin until it is waited for, or `start_helper` is called.
  void submit(std::shared_ptr<WorkState> work);
  /// Waits for the earlier tasks, and then runs this one on the calling thread.
  void run_here(std::shared_ptr<WorkState> work);
  /// Has the helper thread run what is queued.
  void start_helper();
  /// Whether all tasks are done. If so, the thread that submits them may do the next without one.
  bool is_idle() const { return unfinished_ == 0; }
  /// Returns once the task is done. Does not throw its error.
  void wait(const WorkState& work);
  bool is_done(const WorkState& work);

  /// Finishes all tasks, and returns the first error that nobody has claimed.
  std::exception_ptr drain();
  /// Whether `drain` would do nothing and return nothing.
  bool is_drained();

  static bool on_helper_thread();
  /// On a helper thread: whether its rank is blocked until this thread has finished.
  static bool helper_is_awaited();

 private:
  void push(std::shared_ptr<WorkState> work);
  void run_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& finished);
  std::exception_ptr unclaimed_error();

  std::mutex mutex_;
  std::condition_variable changed_;  // For waiting callers.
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
