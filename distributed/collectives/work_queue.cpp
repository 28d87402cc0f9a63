#include <utility>

#include <lockstep/core/error.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/collectives/work_queue.hpp>

namespace lockstep::detail {
namespace {

thread_local const WorkQueue* helped = nullptr;

}  // namespace

WorkState::~WorkState() {
  try {
    rejoin();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device's next call fails too.
  }
}

void WorkState::rejoin() {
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

bool WorkQueue::on_helper_thread() { return helped != nullptr; }
bool WorkQueue::helper_is_awaited() { return helped != nullptr && helped->waiting_callers_ > 0; }

void WorkQueue::push(std::shared_ptr<WorkState> task) {
  task->queue = this;
  queue_.push_back(std::move(task));
  ++unfinished_;
}

void WorkQueue::submit(std::shared_ptr<WorkState> task) {
  const std::scoped_lock lock(mutex_);
  push(std::move(task));
}

void WorkQueue::run_here(std::shared_ptr<WorkState> task) {
  std::unique_lock lock(mutex_);
  ++waiting_callers_;
  const auto is_empty = [this] { return unfinished_ == 0; };
  work_until(lock, is_empty);
  push(std::move(task));  // The lock stays held until this thread has taken it.
  work_until(lock, is_empty);
  --waiting_callers_;
}

void WorkQueue::start_helper() {
  const std::scoped_lock lock(mutex_);
  if (queue_.empty()) return;
  helper_needed_.notify_one();
  if (helper_.joinable()) return;
  helper_ = std::thread([this] {
    helped = this;
    set_num_threads(1);
    std::unique_lock helper_lock(mutex_);
    while (!closing_) {
      work_until(helper_lock, [this] { return queue_.empty(); });
      if (!closing_) helper_needed_.wait(helper_lock);
    }
  });
}

void WorkQueue::work_until(std::unique_lock<std::mutex>& lock,
                           const std::function<bool()>& finished) {
  while (!finished()) {
    if (busy_) {
      changed_.wait(lock);
      continue;
    }
    const std::shared_ptr<WorkState> task = std::move(queue_.front());
    queue_.pop_front();
    busy_ = true;
    lock.unlock();
    try {
      task->body(*task);
    } catch (...) {
      task->error = std::current_exception();
    }
    if (!task->finished) task->body = nullptr;
    lock.lock();
    busy_ = false;
    task->done = true;
    --unfinished_;
    if (task->error) failed_.push_back(task);
    changed_.notify_all();
  }
}

void WorkQueue::wait(const WorkState& task) {
  std::unique_lock lock(mutex_);
  ++waiting_callers_;
  work_until(lock, [&] { return task.done; });
  --waiting_callers_;
}

bool WorkQueue::is_done(const WorkState& task) {
  const std::scoped_lock lock(mutex_);
  return task.done;
}

std::exception_ptr WorkQueue::unclaimed_error() {
  std::erase_if(failed_, [](const auto& task) { return task->outcome_claimed; });
  return failed_.empty() ? nullptr : failed_.front()->error;
}

std::exception_ptr WorkQueue::drain() {
  std::unique_lock lock(mutex_);
  work_until(lock, [this] { return queue_.empty() && !busy_; });
  return unclaimed_error();
}

bool WorkQueue::is_settled() {
  const std::scoped_lock lock(mutex_);
  return queue_.empty() && !busy_ && !unclaimed_error();
}

}  // namespace lockstep::detail
