#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include <lockstep/core/stream.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>

namespace lockstep::detail {

/// A back end: it moves the bytes of one kind of device, and checks nothing. Arrays are contiguous,
/// and the ranks have agreed on `call`, which holds the reduction or the peer.
///
/// Collectives come from one thread at a time. So do sends to one peer, and receives from one.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Where that call's work is queued.
  virtual Stream& stream(const CollectiveDesc& call) = 0;

  virtual void all_reduce(const CollectiveDesc& call, const Array& data) = 0;
  virtual void broadcast(const CollectiveDesc& call, const Array& data) = 0;
  // Rank r's part of `whole` is its elements from starts[r] up to starts[r + 1].
  virtual void all_gather(const CollectiveDesc& call, const Array& part, const Array& whole,
                          std::span<const std::int64_t> starts) = 0;
  virtual void reduce_scatter(const CollectiveDesc& call, const Array& whole, const Array& part,
                              std::span<const std::int64_t> starts) = 0;
  virtual void send(const CollectiveDesc& call, const Array& data) = 0;
  virtual void recv(const CollectiveDesc& call, const Array& data) = 0;

  /// Called on all the group's ranks when it is freed, or at the end of a job that has gone well.
  virtual void finish() {}
};

/// The CPU's back end, which also carries every device's fingerprints.
class HostTransport : public Transport {
 public:
  /// "shared memory" or "mpi".
  virtual const char* name() const = 0;

  /// Returns all ranks' calls, once all have made one. They are valid until the next collective.
  virtual std::span<const CollectiveDesc> exchange(const CollectiveDesc& call) = 0;
  /// The same, for a call that `all_reduce` of `data` follows if the ranks agree. Some of the data
  /// may travel along, and no calls are returned if they are known to agree.
  virtual std::span<const CollectiveDesc> exchange_for_all_reduce(const CollectiveDesc& call,
                                                                  const Array& /*data*/) {
    return exchange(call);
  }
  virtual void send_call(const CollectiveDesc& call) = 0;
  /// The sender's call for the next message.
  virtual CollectiveDesc recv_call(const CollectiveDesc& call) = 0;
  /// A yes or no from the receiver of a message to its sender. Only one may be on its way.
  virtual void reply(const CollectiveDesc& call, bool answer) = 0;
  virtual bool await_reply(const CollectiveDesc& call) = 0;

  /// For a back end that has waited this long for its device: throws if a rank has failed, or the
  /// timeout has passed.
  virtual void check_alive(const CollectiveDesc& call, std::chrono::milliseconds waited) const = 0;

  /// Collective. `members` are the ranks of this rank's new group, in their new order.
  virtual std::unique_ptr<HostTransport> split(const CollectiveDesc& call,
                                               const std::vector<int>& members) = 0;
};

}  // namespace lockstep::detail
