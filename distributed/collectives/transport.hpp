#pragma once

#include <span>
#include <vector>

#include <lockstep/core/stream.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>

namespace lockstep::detail {

/// Where each rank's part of an array starts, in elements, followed by the size of the array.
using Starts = std::span<const std::int64_t>;

/// The arrays of one operation. If it works in place, `in` and `out` are the same array.
struct Buffers {
  const Array& in;
  const Array& out;
  Starts starts = {};  ///< Divides the output of an all-gather, or the input of a reduce-scatter.
};

/// Moves the bytes of a group's tensors on one type of device. It checks nothing: the arrays are
/// contiguous, and the ranks have already agreed on `desc`, which gives the reduction or the peer.
///
/// Only one thread at a time runs collectives. Other threads may send and receive meanwhile,
/// but only one sends to each peer, and only one receives from each.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Runs on the thread that starts an operation, before the operation is queued.
  virtual void prepare(const CollectiveDesc& /*desc*/) {}
  /// Returns the stream on which the operation's work is queued. The default suits the CPU, where
  /// the work is done by the time a method returns.
  virtual Stream& stream(const CollectiveDesc& /*desc*/) { return cpu_stream_; }

  /// Moves the data of the operation that `desc.kind` names.
  virtual void run(const CollectiveDesc& desc, const Buffers& buffers) = 0;
  /// A barrier has no data to move, because the agreement has already waited for every rank.
  virtual void barrier(const CollectiveDesc& /*desc*/) {}

  /// Shuts down a device transport. All the group's ranks call it, when the group is freed or at
  /// the end of a successful job.
  virtual void finish() {}

 private:
  ImmediateStream cpu_stream_;
};

/// The transport of a backend, which has an algorithm for each operation.
class BackendTransport : public Transport {
 public:
  void run(const CollectiveDesc& desc, const Buffers& buffers) final {
    using enum CollectiveDesc::Kind;
    const auto& [in, out, starts] = buffers;
    switch (desc.kind) {
      case AllReduce: return all_reduce(desc, out);
      case Broadcast: return broadcast(desc, out);
      case AllGather: return all_gather(desc, in, out, starts);
      case ReduceScatter: return reduce_scatter(desc, in, out, starts);
      case Send: return send(desc, in);
      default: return recv(desc, out);
    }
  }

 private:
  virtual void all_reduce(const CollectiveDesc& desc, const Array& data) = 0;
  virtual void broadcast(const CollectiveDesc& desc, const Array& data) = 0;
  // In these two, rank r's `part` corresponds to the elements of `whole` from `starts[r]` up to
  // `starts[r + 1]`. In an all-gather, `part` may be those very elements.
  virtual void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                          Starts starts) = 0;
  virtual void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                              Starts starts) = 0;
  virtual void send(const CollectiveDesc& desc, const Array& data) = 0;
  virtual void recv(const CollectiveDesc& desc, const Array& data) = 0;
};

/// Returns where each `even_range` of `count` items starts, followed by `count`.
inline std::vector<std::int64_t> even_starts(std::int64_t count, int parts) {
  std::vector<std::int64_t> starts(parts + 1, count);
  for (int i = 0; i < parts; ++i) starts[i] = even_range(count, i, parts).first;
  return starts;
}

}  // namespace lockstep::detail
