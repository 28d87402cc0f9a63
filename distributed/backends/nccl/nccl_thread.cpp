#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include <lockstep/distributed/backends/nccl/nccl_thread.hpp>

namespace lockstep::detail::nccl {
namespace {

class NcclThread {
 public:
  NcclThread() { std::thread(&NcclThread::serve, this).detach(); }

  std::future<void> submit(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    changed_.notify_one();
    return queue_.emplace_back(std::move(work)).get_future();
  }

 private:
  [[noreturn]] void serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return !queue_.empty(); });
      std::packaged_task<void()> task = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> queue_;
};

}  // namespace

std::future<void> on_nccl_thread(std::function<void()> work) {
  // The thread is never joined, because it may be stuck inside NCCL.
  static auto* const thread = new NcclThread;
  return thread->submit(std::move(work));
}

}  // namespace lockstep::detail::nccl
