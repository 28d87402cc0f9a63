#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <numeric>

#include <lockstep/distributed/collectives/transport.hpp>

namespace lockstep::detail {

/// The ranks of a group, as one of them sees it.
struct GroupMembers {
  /// The group of all `size` ranks of a job.
  GroupMembers(int own_rank, int size) : rank(own_rank), job_ranks(size) {
    std::iota(job_ranks.begin(), job_ranks.end(), 0);
  }

  int size() const { return static_cast<int>(job_ranks.size()); }

  /// Returns the group of these `ranks` of this group, in that order. This rank must be among them.
  GroupMembers subset(const std::vector<int>& ranks) const {
    GroupMembers group(static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()), 0);
    for (const int member : ranks) group.job_ranks.push_back(job_ranks[member]);
    return group;
  }

  int rank;                    ///< This rank's number in the group.
  std::vector<int> job_ranks;  ///< Each member's number in the whole job.
};

/// Carries the small host messages with which the ranks of one group coordinate: the descriptions
/// of their collectives, replies, and the values that set up a transport. It serves the tensors of
/// every device, so a Transport only has to move their bytes.
///
/// Every method that waits throws a CollectiveError if a rank fails or the timeout passes. Its
/// `desc` names the operation in that error, and gives the peer of a point-to-point message.
class ControlChannel {
 public:
  explicit ControlChannel(GroupMembers group) : members(std::move(group)) {}
  virtual ~ControlChannel() = default;

  /// Waits for all ranks, and returns their descriptions. These are valid until the next exchange.
  virtual std::span<const CollectiveDesc> exchange(const CollectiveDesc& desc) = 0;
  /// Like `exchange`, where an all-reduce of the CPU array `data` follows if the ranks agree. The
  /// channel may send some of the data along. It may return nothing if it knows that they agree.
  virtual std::span<const CollectiveDesc> exchange_for_all_reduce(const CollectiveDesc& desc,
                                                                  const Array& /*data*/) {
    return exchange(desc);
  }

  /// Returns every rank's `value`. Here and below, `T` must be small and trivially copyable.
  template <class T>
  std::vector<T> all_gather_value(const CollectiveDesc& desc, const T& value) {
    std::vector<T> all(members.size());
    all_gather_bytes(desc, std::as_bytes(std::span(&value, 1)),
                     std::as_writable_bytes(std::span(all)));
    return all;
  }
  /// Sends `value` to `desc.peer`. It keeps its order among the CPU tensors sent to that rank.
  template <class T>
  void send_value(const CollectiveDesc& desc, const T& value) {
    send_bytes(desc, std::as_bytes(std::span(&value, 1)));
  }
  /// Receives the next value from `desc.peer`.
  template <class T>
  T recv_value(const CollectiveDesc& desc) {
    T value{};
    recv_bytes(desc, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// Sends a yes or no from the receiver of a message back to its sender, which must read it with
  /// `await_reply` before the next reply is sent.
  virtual void reply(const CollectiveDesc& desc, bool answer) = 0;
  virtual bool await_reply(const CollectiveDesc& desc) = 0;

  /// Throws if a rank has failed or if `waited` has reached the timeout. A transport calls it
  /// regularly while it waits for its device.
  virtual void check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const = 0;

  /// Returns the channel of this rank's new group, which consists of `ranks` in that order. All
  /// ranks of the present group must call it.
  virtual std::unique_ptr<ControlChannel> split(const CollectiveDesc& desc,
                                                const std::vector<int>& ranks) = 0;

  /// Returns a transport for CPU tensors over the same shared memory or network as this channel.
  /// The channel must outlive it.
  virtual std::unique_ptr<Transport> connect_cpu() = 0;

  const GroupMembers members;

 protected:
  using ConstBytes = std::span<const std::byte>;

  // A backend implements these three for the templates above.
  virtual void all_gather_bytes(const CollectiveDesc& desc, ConstBytes own,
                                std::span<std::byte> all) = 0;
  virtual void send_bytes(const CollectiveDesc& desc, ConstBytes bytes) = 0;
  virtual void recv_bytes(const CollectiveDesc& desc, std::span<std::byte> bytes) = 0;
};

}  // namespace lockstep::detail
