#include <lockstep/core/capture/deferring_backend.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/distributed/graph/deferring_transport.hpp>

namespace lockstep::detail {
namespace {

class DeferringTransport final : public Transport {
 public:
  using Starts = std::span<const std::int64_t>;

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

  void all_reduce(const CollectiveDesc& desc, const Array& data) override {
    run_or_defer(desc, std::span(&data, 1), {});
  }
  void broadcast(const CollectiveDesc& desc, const Array& data) override {
    run_or_defer(desc, std::span(&data, 1), {});
  }
  void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                  Starts starts) override {
    run_or_defer(desc, std::array{part, whole}, starts);
  }
  void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                      Starts starts) override {
    run_or_defer(desc, std::array{whole, part}, starts);
  }
  void send(const CollectiveDesc& desc, const Array& data) override { gpu_->send(desc, data); }
  void recv(const CollectiveDesc& desc, const Array& data) override { gpu_->recv(desc, data); }
  void finish() override { gpu_->finish(); }

 private:
  /// The last of `arrays` is the collective's output.
  void run(const CollectiveDesc& desc, CommandList::Arrays arrays, Starts starts) {
    using enum CollectiveDesc::Kind;
    switch (desc.kind) {
      case AllReduce: return gpu_->all_reduce(desc, arrays[0]);
      case Broadcast: return gpu_->broadcast(desc, arrays[0]);
      case AllGather: return gpu_->all_gather(desc, arrays[0], arrays[1], starts);
      default: return gpu_->reduce_scatter(desc, arrays[0], arrays[1], starts);
    }
  }

  void run_or_defer(const CollectiveDesc& desc, CommandList::Arrays arrays, Starts starts) {
    CommandList* list = GraphCapture::list_for(desc.device);
    if (list == nullptr) return run(desc, arrays, starts);
    // The settings become part of the list's signature. The group's address identifies it there,
    // since a graph keeps the group alive and so no other group can get that address.
    std::vector<std::int64_t> settings{reinterpret_cast<std::intptr_t>(&group_),
                                       static_cast<std::int64_t>(desc.kind),
                                       static_cast<std::int64_t>(desc.reduction), desc.peer};
    settings.insert(settings.end(), starts.begin(), starts.end());
    const auto launch = [this, desc, kept = std::vector(starts.begin(), starts.end())](
                            CommandList::Arrays with_memory) {
      group_.run_agreed_transfer([&] { run(desc, with_memory, kept); });
    };
    stream_.last_collective = list->add_collective(settings, arrays, gpu_->stream(desc),
                                                   group_.shared_from_this(), launch);
  }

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
