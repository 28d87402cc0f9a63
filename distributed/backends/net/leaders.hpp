#pragma once

// The part of a collective that crosses the network. Only the leader of each host, which is the
// group's first rank there, takes part.
//
// Each operation has two algorithms. Small data is limited by latency, so it takes about log2(H)
// steps among H hosts. Large data is limited by bandwidth, so it goes round a ring, in which every
// host sends as few bytes as is possible. The order of the additions depends only on the hosts and
// the size, so a result is the same in every run.

#include <functional>

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::net {

/// Data of up to this size counts as small.
inline constexpr std::int64_t kSmallBytes = 32 << 10;

/// Sends and receives one group's messages that have one tag, and waits for them.
struct Link {
  struct Message {
    int job_rank;
    Bytes bytes;
  };

  /// Starts all the messages, and returns once they are done. Empty ones are skipped. `owners` are
  /// the arrays that hold their bytes.
  void transfer(const CollectiveDesc& desc, const std::vector<Array>& owners,
                std::initializer_list<Message> sends,
                std::initializer_list<Message> receives) const;

  Network& network;
  const Waiter& waiter;
  int tag;
};

/// Every method's bytes lie in `owner`. `desc` gives the dtype, and names the operation in errors.
class Leaders {
 public:
  /// `job_ranks` has the leader of each host, and this rank leads host number `own`.
  Leaders(Link link, std::vector<int> job_ranks, int own)
      : link_(link), job_ranks_(std::move(job_ranks)), own_(own) {}

  void all_reduce(const CollectiveDesc& desc, dist::ReduceOp op, const Array& owner, Bytes data);
  void broadcast(const CollectiveDesc& desc, int root, const Array& owner, Bytes data) const;
  // In these two, `blocks` has one chunk for each host, and they follow each other in memory.
  void all_gather(const CollectiveDesc& desc, const Array& owner, const Chunks& blocks) const;
  /// Leaves the result in this host's block, and overwrites the other blocks.
  void reduce_scatter(const CollectiveDesc& desc, dist::ReduceOp op, const Array& owner,
                      const Chunks& blocks);

  /// Combines the data of two sets of hosts into `out`, which is one of the two. `left` is that of
  /// the lower hosts.
  using Merge = std::function<void(const std::byte* left, const std::byte* right, Bytes out)>;
  /// An all-reduce of small data by recursive doubling. If the hosts' data differ in length,
  /// `merge` must be able to tell that from their first bytes.
  void merge_by_doubling(const CollectiveDesc& desc, const Array& owner, Bytes data,
                         const Merge& merge);

 private:
  int size() const { return static_cast<int>(job_ranks_.size()); }
  /// Returns the host that is `steps` further round the ring. `steps` is at least -size().
  int ahead(int steps) const { return (own_ + steps + size()) % size(); }
  Link::Message with(int host, Bytes bytes) const { return {job_ranks_[host], bytes}; }
  Bytes inbox(std::int64_t bytes);

  void ring_reduce_scatter(const CollectiveDesc& desc, dist::ReduceOp op, const Array& owner,
                           const Chunks& blocks);
  void ring_all_gather(const CollectiveDesc& desc, const Array& owner, const Chunks& blocks) const;

  Link link_;
  std::vector<int> job_ranks_;
  int own_;
  Array inbox_;
};

}  // namespace lockstep::detail::net
