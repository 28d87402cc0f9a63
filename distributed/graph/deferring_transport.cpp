#include <lockstep/core/capture/deferring_backend.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/distributed/graph/deferring_transport.hpp>

namespace lockstep::detail {
namespace {

class DeferringTransport final : public Transport {
 public:
  DeferringTransport(GroupImpl& group, std::unique_ptr<Transport> gpu)
      : group_(group), gpu_(std::move(gpu)), stream_(group.owner().device) {}

  /// A send or receive may run on a helper thread, so it has no fixed place among a graph's
  /// commands. It ends the capture, and the rest of the step is launched as usual.
  void prepare(const CollectiveDesc& desc) override {
    GraphCapture* capture = GraphCapture::current();
    if (capture != nullptr && desc.is_point_to_point())
      capture->stop_deferring("sends or receives");
  }

  Stream& stream(const CollectiveDesc& desc) override {
    return GraphCapture::list_for(desc.device) != nullptr ? stream_ : gpu_->stream(desc);
  }

  void run(const CollectiveDesc& desc, const Buffers& buffers) override {
    CommandList* list = GraphCapture::list_for(desc.device);
    if (list == nullptr || desc.is_point_to_point()) return gpu_->run(desc, buffers);
    const auto& [in, out, starts] = buffers;
    // The settings become part of the list's signature. The group's address identifies it there,
    // since a graph keeps the group alive and so no other group can get that address.
    std::vector<std::int64_t> settings{reinterpret_cast<std::intptr_t>(&group_),
                                       static_cast<std::int64_t>(desc.kind),
                                       static_cast<std::int64_t>(desc.reduction), desc.peer};
    settings.insert(settings.end(), starts.begin(), starts.end());
    const auto launch = [this, desc, kept = std::vector(starts.begin(), starts.end())](
                            CommandList::Arrays with_memory) {
      group_.run_agreed_transfer([&] { gpu_->run(desc, {with_memory[0], with_memory[1], kept}); });
    };
    stream_.last_collective = list->add_collective(
        settings, std::array{in, out}, gpu_->stream(desc), group_.shared_from_this(), launch);
  }

  void finish() override { gpu_->finish(); }

 private:
  GroupImpl& group_;
  std::unique_ptr<Transport> gpu_;
  DeferredStream stream_;
};

}  // namespace

std::unique_ptr<Transport> make_deferring_transport(GroupImpl& group,
                                                    std::unique_ptr<Transport> gpu) {
  return std::make_unique<DeferringTransport>(group, std::move(gpu));
}

}  // namespace lockstep::detail
