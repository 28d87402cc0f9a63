#include <utility>

#include <lockstep/core/deferring_backend.hpp>
#include <lockstep/core/recording.hpp>

namespace lockstep::detail {
namespace {

thread_local Recording* running_recording = nullptr;

}  // namespace

Recording::Recording() { running_recording = this; }

Recording::Recording(CommandList& list, std::function<void()> before_giving_up)
    : list_(&list),
      before_giving_up_(std::move(before_giving_up)),
      backend_(make_deferring_backend(list)) {
  running_recording = this;
}

Recording::~Recording() { running_recording = nullptr; }

Recording* Recording::current() { return running_recording; }

CommandList* Recording::list_for(Device device) {
  CommandList* list = running_recording != nullptr ? running_recording->list_ : nullptr;
  return list != nullptr && list->device() == device ? list : nullptr;
}

void Recording::obstruct(const char* what) {
  if (obstacle_.empty()) obstacle_ = std::string("the step ") + what;
  // Kernels need no other rank, so one rank alone may run them and then go on deferring.
  if (list_ != nullptr) run_list(list_->has_collectives());
}

void Recording::give_up(const char* what) {
  if (list_ != nullptr) run_list(true);
  obstruct(what);
}

void Recording::run_list(bool for_good) {
  CommandList* list = std::exchange(list_, nullptr);
  if (for_good) before_giving_up_();
  list->run();
  if (!for_good) list_ = list;
}

Backend& gpu_backend(Device device) {
  return Recording::list_for(device) != nullptr ? running_recording->deferring_backend()
                                                : cuda_backend(device.index());
}

}  // namespace lockstep::detail
