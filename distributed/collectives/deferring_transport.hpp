#pragma once

#include <functional>

#include <lockstep/core/capture/command_list.hpp>
#include <lockstep/core/capture/deferring_backend.hpp>
#include <lockstep/distributed/collectives/transport.hpp>

namespace lockstep::detail {

class GroupImpl;

/// A back end that writes each collective to the calling thread's command list, as a command for
/// the group's own back end on the GPU.
class DeferringTransport final : public Transport {
 public:
  DeferringTransport(GroupImpl& group, Transport& gpu, Device device)
      : group_(group), gpu_(gpu), stream_(device) {}

  Stream& stream(const CollectiveDesc& /*call*/) override { return stream_; }

  void all_reduce(const CollectiveDesc& call, const Array& data) override;
  void broadcast(const CollectiveDesc& call, const Array& data) override;
  void all_gather(const CollectiveDesc& call, const Array& part, const Array& whole,
                  std::span<const std::int64_t> starts) override;
  void reduce_scatter(const CollectiveDesc& call, const Array& whole, const Array& part,
                      std::span<const std::int64_t> starts) override;
  // Never called: a step that sends or receives defers nothing more.
  void send(const CollectiveDesc& /*call*/, const Array& /*data*/) override {}
  void recv(const CollectiveDesc& /*call*/, const Array& /*data*/) override {}

 private:
  using Starts = std::span<const std::int64_t>;
  using Move =
      std::function<void(const CollectiveDesc& call, CommandList::Arrays arrays, Starts starts)>;

  void add(const CollectiveDesc& call, const std::vector<Array>& arrays, Starts starts, Move move);

  GroupImpl& group_;
  Transport& gpu_;
  DeferredStream stream_;
};

}  // namespace lockstep::detail
