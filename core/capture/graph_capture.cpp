#include <utility>

#include <lockstep/core/capture/deferring_backend.hpp>
#include <lockstep/core/capture/graph_capture.hpp>

namespace lockstep::detail {
namespace {

thread_local GraphCapture* current_capture = nullptr;

}  // namespace

GraphCapture::GraphCapture() { current_capture = this; }

GraphCapture::GraphCapture(CommandList& list, std::function<void()> before_stopping)
    : list_(&list),
      before_stopping_(std::move(before_stopping)),
      backend_(make_deferring_backend(list)) {
  current_capture = this;
}

GraphCapture::~GraphCapture() { current_capture = nullptr; }

GraphCapture* GraphCapture::current() { return current_capture; }

CommandList* GraphCapture::list_for(Device device) {
  CommandList* list = current_capture != nullptr ? current_capture->list_ : nullptr;
  return list != nullptr && list->device() == device ? list : nullptr;
}

void GraphCapture::refuse(const char* what) {
  if (obstacle_.empty()) obstacle_ = std::string("the step ") + what;
  // A list without collectives involves no other rank, so this rank can run it and go on deferring.
  if (list_ != nullptr) run_list(list_->has_collectives());
}

void GraphCapture::stop_deferring(const char* what) {
  if (list_ != nullptr) run_list(true);
  refuse(what);
}

void GraphCapture::run_list(bool stop) {
  // Clear `list_` while the list runs, so that its commands reach the GPU's real backend.
  CommandList* list = std::exchange(list_, nullptr);
  if (stop) before_stopping_();
  list->run();
  if (!stop) list_ = list;
}

Backend& gpu_backend(Device device) {
  return GraphCapture::list_for(device) != nullptr ? current_capture->deferring_backend()
                                                   : cuda_backend(device.index());
}

}  // namespace lockstep::detail
