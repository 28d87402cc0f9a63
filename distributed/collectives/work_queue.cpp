#include <utility>

#include <lockstep/core/error.hpp>
#include <lockstep/core/os/scheduling.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/collectives/work_queue.hpp>

namespace lockstep::detail {
namespace {

/// On a helper thread, the queue that it serves. Null on other threads.
thread_local const WorkQueue* helper_queue = nullptr;

}  // namespace

WorkState::~WorkState() {
  try {
    join_compute_stream();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device's next call fails too.
  }
}

void WorkState::join_compute_stream() {
  if (!finished) return;
  compute_stream->wait(std::exchange(finished, nullptr));
  body = nullptr;
}

WorkQueue::~WorkQueue() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  helper_needed_.notify_one();
  if (helper_.joinable()) helper_.join();
}

bool WorkQueue::on_helper_thread() { return helper_queue != nullptr; }
bool WorkQueue::helper_is_awaited() {
  return helper_queue != nullptr && helper_queue->waiting_callers_ > 0;
}

void WorkQueue::push(std::shared_ptr<WorkState> work) {
  work->queue = this;
  queue_.push_back(std::move(work));
  ++unfinished_;
}

void WorkQueue::submit(std::shared_ptr<WorkState> work) {
  const std::scoped_lock lock(mutex_);
  push(std::move(work));
}

void WorkQueue::run_here(std::shared_ptr<WorkState> work) {
  std::unique_lock lock(mutex_);
  ++waiting_callers_;
  const auto is_empty = [this] { return unfinished_ == 0; };
  run_until(lock, is_empty);
  push(std::move(work));  // Keep the lock, so that the helper thread cannot take this work.
  run_until(lock, is_empty);
  --waiting_callers_;
}

void WorkQueue::start_helper() {
  const std::scoped_lock lock(mutex_);
  if (queue_.empty()) return;
  helper_needed_.notify_one();
  if (helper_.joinable()) return;
  helper_ = std::thread([this] {
    helper_queue = this;
    set_num_threads(1);
    os::use_all_cores();
    os::prefer_short_time_slices();  // Otherwise each transfer starts late if all cores are busy.
    std::unique_lock helper_lock(mutex_);
    while (!closing_) {
      run_until(helper_lock, [this] { return queue_.empty(); });
      if (!closing_) helper_needed_.wait(helper_lock);
    }
  });
}

/// Runs queued work on the calling thread until `finished` returns true. While another thread is
/// running an item, this one waits. The lock is released while an item runs.
void WorkQueue::run_until(std::unique_lock<std::mutex>& lock,
                          const std::function<bool()>& finished) {
  while (!finished()) {
    if (busy_) {
      changed_.wait(lock);
      continue;
    }
    const std::shared_ptr<WorkState> work = std::move(queue_.front());
    queue_.pop_front();
    busy_ = true;
    lock.unlock();
    try {
      work->body(*work);
    } catch (...) {
      work->error = std::current_exception();
    }
    // GPU work may still be using the arrays in `body`. If so, `join_compute_stream` frees them.
    if (!work->finished) work->body = nullptr;
    lock.lock();
    busy_ = false;
    work->done = true;
    --unfinished_;
    if (work->error) failed_.push_back(work);
    changed_.notify_all();
  }
}

void WorkQueue::wait(const WorkState& work) {
  std::unique_lock lock(mutex_);
  ++waiting_callers_;
  run_until(lock, [&] { return work.done; });
  --waiting_callers_;
}

bool WorkQueue::is_done(const WorkState& work) {
  const std::scoped_lock lock(mutex_);
  return work.done;
}

std::exception_ptr WorkQueue::unclaimed_error() {
  std::erase_if(failed_, [](const auto& work) { return work->error_claimed; });
  return failed_.empty() ? nullptr : failed_.front()->error;
}

std::exception_ptr WorkQueue::drain() {
  std::unique_lock lock(mutex_);
  run_until(lock, [this] { return queue_.empty() && !busy_; });
  return unclaimed_error();
}

bool WorkQueue::is_drained() {
  const std::scoped_lock lock(mutex_);
  return queue_.empty() && !busy_ && !unclaimed_error();
}

}  // namespace lockstep::detail
