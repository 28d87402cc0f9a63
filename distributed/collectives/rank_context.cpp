#include <utility>

#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::detail {

void RankContext::start_lazy_work(const WorkQueue* except) {
  if (lazy_queue == nullptr || lazy_queue == except) return;
  if (WorkQueue* queue = lazy_queue.exchange(nullptr)) queue->start_helper();
}

bool RankContext::has_pending_point_to_point() const {
  return std::ranges::any_of(groups, [](const std::shared_ptr<GroupImpl>& group) {
    return std::ranges::any_of(group->queues_, [](const auto& queue) {
      return queue.first != GroupImpl::kCollectiveQueue && !queue.second.is_idle();
    });
  });
}

void RankContext::on_close(const std::shared_ptr<CloseHook>& hook) {
  std::erase_if(close_hooks, [](const auto& known) { return known.expired(); });
  close_hooks.push_back(hook);
}

std::exception_ptr RankContext::close_groups() {
  start_lazy_work();
  thread_role() = {};
  for (const auto& known : close_hooks) {
    if (const auto hook = known.lock()) (*hook)();
  }
  std::exception_ptr first;
  for (const auto& group : groups) {
    group->closed_ = true;
    for (auto& [key, queue] : group->queues_) {
      if (const std::exception_ptr error = queue.drain(); !first) first = error;
    }
  }
  try {
    if (background_save.valid()) std::exchange(background_save, {}).get();
  } catch (...) {
    if (!first) first = std::current_exception();
  }
  return first;
}

void RankContext::finish_transports() {
  for (const auto& group : groups) {
    if (group->device_transport_) group->device_transport_->finish();
  }
}

}  // namespace lockstep::detail
