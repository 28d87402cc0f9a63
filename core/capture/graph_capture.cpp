#include <utility>

#include <lockstep/core/capture/deferring_backend.hpp>
#include <lockstep/core/capture/graph_capture.hpp>

namespace lockstep::detail {
namespace {

thread_local GraphCapture* running_capture = nullptr;

}  // namespace

GraphCapture::GraphCapture() { running_capture = this; }

GraphCapture::GraphCapture(CommandList& list, std::function<void()> before_giving_up)
    : list_(&list),
      before_giving_up_(std::move(before_giving_up)),
      backend_(make_deferring_backend(list)) {
  running_capture = this;
}

GraphCapture::~GraphCapture() { running_capture = nullptr; }

GraphCapture* GraphCapture::current() { return running_capture; }

CommandList* GraphCapture::list_for(Device device) {
  CommandList* list = running_capture != nullptr ? running_capture->list_ : nullptr;
  return list != nullptr && list->device() == device ? list : nullptr;
}

void GraphCapture::obstruct(const char* what) {
  if (obstacle_.empty()) obstacle_ = std::string("the step ") + what;
  // Kernels need no other rank, so one rank alone may run them and then go on deferring.
  if (list_ != nullptr) run_list(list_->has_collectives());
}

void GraphCapture::give_up(const char* what) {
  if (list_ != nullptr) run_list(true);
  obstruct(what);
}

void GraphCapture::run_list(bool for_good) {
  CommandList* list = std::exchange(list_, nullptr);
  if (for_good) before_giving_up_();
  list->run();
  if (!for_good) list_ = list;
}

Backend& gpu_backend(Device device) {
  return GraphCapture::list_for(device) != nullptr ? running_capture->deferring_backend()
                                                   : cuda_backend(device.index());
}

}  // namespace lockstep::detail
