#pragma once

#include <lockstep/distributed/backends/chunks.hpp>
#include <lockstep/distributed/backends/shm/pipes.hpp>
#include <lockstep/distributed/backends/shm/rounds.hpp>

namespace lockstep::detail::shm {

/// Collectives over shared memory, among ranks on one host. Those are all the ranks of a
/// ProcessGroup, or its ranks on this host if it spans several.
///
/// Each collective is a loop of rounds (see rounds.hpp), so data of any size passes through buffers
/// of a fixed size. `desc` gives the dtype, and names the operation in errors.
class Group : NonCopyable {
 public:
  /// Makes the first group of these ranks in their job. They are all the ranks on this host, or
  /// this rank alone.
  Group(const Waiter& waiter, const GroupMembers& group);
  /// Makes a group whose memory starts at `offset` in the job's.
  Group(Waiter waiter, GroupMembers group, std::int64_t offset);
  ~Group();

  /// Returns this rank's new group, which consists of `ranks` in that order. All ranks call it.
  std::unique_ptr<Group> split(const CollectiveDesc& desc, const std::vector<int>& ranks);

  // These two are described in ControlChannel.
  std::span<const CollectiveDesc> exchange(const CollectiveDesc& desc);
  std::span<const CollectiveDesc> exchange_for_all_reduce(const CollectiveDesc& desc, Bytes data);

  void all_reduce(const CollectiveDesc& desc, dist::ReduceOp op, Bytes data);
  void broadcast(const CollectiveDesc& desc, int root, Bytes data);
  /// Copies each rank's `own` bytes into its chunk of `parts`. `own` may be that very chunk.
  void all_gather(const CollectiveDesc& desc, ConstBytes own, const Chunks& parts);
  /// Combines the ranks' `parts[r]`, and writes the result to `out` on rank r.
  void reduce_scatter(const CollectiveDesc& desc, const Chunks& parts, Bytes out);

  Pipes& pipes() { return pipes_; }
  const Waiter& waiter() const { return waiter_; }

  const GroupMembers members;

 private:
  void post_and_wait(const CollectiveDesc& desc, std::uint64_t digest);
  std::span<const CollectiveDesc> read_descs();
  void reduce_by_slices(const CollectiveDesc& desc, dist::ReduceOp op, Bytes all);
  template <class Find>
  void reduce(dist::ReduceOp op, DType dtype, Bytes own, Bytes out, const Find& find);
  std::byte* outbox() const { return rounds_.outbox().bytes.data(); }
  const std::byte* from(int rank) const { return rounds_.from(rank).bytes.data(); }

  Waiter waiter_;
  std::int64_t offset_;
  int rank_ = members.rank;
  int size_ = members.size();
  Rounds rounds_{waiter_, members, offset_};
  Pipes pipes_;
  std::vector<CollectiveDesc> descs_ = std::vector<CollectiveDesc>(size_);
  std::vector<const std::byte*> inputs_ = std::vector<const std::byte*>(size_);
  /// True if the last exchange carried the first chunk of the all-reduce that follows it.
  bool has_first_chunk_ = false;
};

}  // namespace lockstep::detail::shm
