#pragma once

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

  /// Runs on the thread that starts the operation, before the operation is queued.
  virtual void prepare(const CollectiveDesc& /*desc*/) {}
  /// Where that call's work is queued.
  virtual Stream& stream(const CollectiveDesc& desc) = 0;

  virtual void all_reduce(const CollectiveDesc& desc, const Array& data) = 0;
  virtual void broadcast(const CollectiveDesc& desc, const Array& data) = 0;
  // Rank r's part of `whole` is its elements from starts[r] up to starts[r + 1].
  virtual void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                          std::span<const std::int64_t> starts) = 0;
  virtual void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                              std::span<const std::int64_t> starts) = 0;
  virtual void send(const CollectiveDesc& desc, const Array& data) = 0;
  virtual void recv(const CollectiveDesc& desc, const Array& data) = 0;
  /// A barrier has no data to move, because the agreement has already waited for every rank.
  virtual void barrier(const CollectiveDesc& /*desc*/) {}

  /// Called on all the group's ranks when it is freed, or at the end of a job that has gone well.
  virtual void finish() {}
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
