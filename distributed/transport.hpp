#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include <lockstep/core/stream.hpp>
#include <lockstep/distributed/call.hpp>

namespace lockstep::detail {

/// A back end: it moves the bytes of one kind of device, and checks nothing. Arrays are contiguous,
/// and the ranks have agreed on `call`, which holds the reduction or the peer.
///
/// Collectives come from one thread at a time. So do sends to one peer, and receives from one.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Where that call's work is queued.
  virtual Stream& stream(const Call& call) = 0;

  virtual void all_reduce(const Call& call, const Array& data) = 0;
  virtual void broadcast(const Call& call, const Array& data) = 0;
  // Rank r's part of `whole` is its elements from starts[r] up to starts[r + 1].
  virtual void all_gather(const Call& call, const Array& part, const Array& whole,
                          std::span<const std::int64_t> starts) = 0;
  virtual void reduce_scatter(const Call& call, const Array& whole, const Array& part,
                              std::span<const std::int64_t> starts) = 0;
  virtual void send(const Call& call, const Array& data) = 0;
  virtual void recv(const Call& call, const Array& data) = 0;

  /// Called on all the group's ranks when it is freed, or at the end of a job that has gone well.
  virtual void finish() {}
};

/// The CPU's back end, which also carries every device's fingerprints.
class HostTransport : public Transport {
 public:
  /// "shared memory" or "mpi".
  virtual const char* name() const = 0;

  /// Returns all ranks' calls, once all have made one. They are valid until the next collective.
  virtual std::span<const Call> exchange(const Call& call) = 0;
  /// The same, for a call that `all_reduce` of `data` follows if the ranks agree. Some of the data
  /// may travel along, and no calls are returned if they are known to agree.
  virtual std::span<const Call> exchange_for_all_reduce(const Call& call, const Array& /*data*/) {
    return exchange(call);
  }
  virtual void send_call(const Call& call) = 0;
  /// The sender's call for the next message.
  virtual Call recv_call(const Call& call) = 0;
  /// A yes or no from the receiver of a message to its sender. Only one may be on its way.
  virtual void reply(const Call& call, bool answer) = 0;
  virtual bool await_reply(const Call& call) = 0;

  /// For a back end that has waited this long for its device: throws if a rank has failed, or the
  /// timeout has passed.
  virtual void require_hope(const Call& call, std::chrono::milliseconds waited) const = 0;

  /// Collective. `members` are the ranks of this rank's new group, in their new order.
  virtual std::unique_ptr<HostTransport> split(const Call& call,
                                               const std::vector<int>& members) = 0;
};

}  // namespace lockstep::detail
