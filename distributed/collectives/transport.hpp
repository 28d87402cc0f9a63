#pragma once

#include <span>
#include <vector>

#include <lockstep/core/stream.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>

namespace lockstep::detail {

/// Moves the bytes of a group's tensors on one type of device. It checks nothing: the arrays are
/// contiguous, and the ranks have already agreed on `desc`, which gives the reduction or the peer.
///
/// Only one thread at a time calls the collectives. Other threads may send and receive meanwhile,
/// but only one sends to each peer, and only one receives from each.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Runs on the thread that starts an operation, before the operation is queued.
  virtual void prepare(const CollectiveDesc& /*desc*/) {}
  /// Returns the stream on which the operation's work is queued. The default suits the CPU, where
  /// the work is done by the time a method returns.
  virtual Stream& stream(const CollectiveDesc& /*desc*/) { return cpu_stream_; }

  virtual void all_reduce(const CollectiveDesc& desc, const Array& data) = 0;
  virtual void broadcast(const CollectiveDesc& desc, const Array& data) = 0;
  // In these two, rank r's `part` corresponds to the elements of `whole` from `starts[r]` up to
  // `starts[r + 1]`.
  virtual void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                          std::span<const std::int64_t> starts) = 0;
  virtual void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                              std::span<const std::int64_t> starts) = 0;
  virtual void send(const CollectiveDesc& desc, const Array& data) = 0;
  virtual void recv(const CollectiveDesc& desc, const Array& data) = 0;
  /// A barrier has no data to move, because the agreement has already waited for every rank.
  virtual void barrier(const CollectiveDesc& /*desc*/) {}

  /// Shuts down a device transport. All the group's ranks call it, when the group is freed or at
  /// the end of a successful job.
  virtual void finish() {}

 private:
  ImmediateStream cpu_stream_;
};

/// Divides `count` items evenly into `parts`. Returns where each part starts, followed by `count`.
/// If there is a remainder, the first parts get one item more.
inline std::vector<std::int64_t> even_starts(std::int64_t count, int parts) {
  std::vector<std::int64_t> starts{0};
  for (int i = 0; i < parts; ++i)
    starts.push_back(starts.back() + count / parts + (i < count % parts ? 1 : 0));
  return starts;
}

}  // namespace lockstep::detail
