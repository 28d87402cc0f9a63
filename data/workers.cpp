#include <lockstep/core/os/scheduling.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/data/workers.hpp>

namespace lockstep::detail {

Workers::Workers(std::function<Batch(std::int64_t)> fetch, std::int64_t count, int threads,
                 std::int64_t prefetch)
    : fetch_(std::move(fetch)), count_(count), prefetch_(prefetch) {
  for (int i = 0; i < threads; ++i)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void Workers::work(const std::stop_token& stop) {
  set_num_threads(1);
  os::use_all_cores();
  const auto has_work = [this] {
    return next_to_start_ < std::min(count_, next_to_take_ + prefetch_);
  };
  for (std::unique_lock lock(mutex_); changed_.wait(lock, stop, has_work) && !stop.stop_requested();
       lock.lock()) {
    const std::int64_t index = next_to_start_++;
    std::packaged_task<Batch(std::int64_t)> task(std::cref(fetch_));
    started_[index] = task.get_future();
    changed_.notify_all();
    lock.unlock();
    task(index);
  }
}

Workers::Batch Workers::take(std::int64_t index) {
  std::unique_lock lock(mutex_);
  next_to_start_ = std::max(next_to_start_, index);
  next_to_take_ = index + 1;
  changed_.notify_all();
  changed_.wait(lock, [&] { return started_.contains(index); });
  std::future<Batch> batch = std::move(started_[index]);
  started_.erase(started_.begin(), started_.upper_bound(index));
  lock.unlock();
  return batch.get();
}

}  // namespace lockstep::detail
