#pragma once

#include <functional>

#include <lockstep/core/command_list.hpp>
#include <lockstep/core/deferring_backend.hpp>
#include <lockstep/distributed/transport.hpp>

namespace lockstep::detail {

class Group;

/// A back end that writes each collective to the calling thread's command list, as a command for
/// the group's own back end on the GPU.
class DeferringTransport final : public Transport {
 public:
  DeferringTransport(Group& group, Transport& gpu, Device device)
      : group_(group), gpu_(gpu), stream_(device) {}

  Stream& stream(const Call& /*call*/) override { return stream_; }

  void all_reduce(const Call& call, const Array& data) override;
  void broadcast(const Call& call, const Array& data) override;
  void all_gather(const Call& call, const Array& part, const Array& whole,
                  std::span<const std::int64_t> starts) override;
  void reduce_scatter(const Call& call, const Array& whole, const Array& part,
                      std::span<const std::int64_t> starts) override;
  // Never called: a step that sends or receives defers nothing more.
  void send(const Call& /*call*/, const Array& /*data*/) override {}
  void recv(const Call& /*call*/, const Array& /*data*/) override {}

 private:
  using Starts = std::span<const std::int64_t>;
  using Move = std::function<void(const Call& call, CommandList::Arrays arrays, Starts starts)>;

  void add(const Call& call, const std::vector<Array>& arrays, Starts starts, Move move);

  Group& group_;
  Transport& gpu_;
  DeferredStream stream_;
};

}  // namespace lockstep::detail
