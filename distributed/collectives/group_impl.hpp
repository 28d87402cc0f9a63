#pragma once

#include <atomic>
#include <map>

#include <lockstep/distributed/collectives/transport.hpp>
#include <lockstep/distributed/collectives/work_queue.hpp>

namespace lockstep::detail {

class CapturedGraph;
class GroupImpl;

/// What all of one rank's groups share.
struct RankContext {
  int local_rank = 0;
  Device device;
  /// What to try if NCCL fails, where the way that the job was started suggests something.
  std::string nccl_advice;
  /// Kept until the rank ends or they have nothing left to do, so that dropping a handle, as an
  /// exception does, never waits for another rank.
  std::vector<std::shared_ptr<GroupImpl>> groups;
  /// NCCL cannot shut down while a graph holds its collectives, so `close_groups` drops them.
  std::vector<std::weak_ptr<std::unique_ptr<CapturedGraph>>> graphs;

  /// Whether a collective on a helper thread can hide behind this rank's arithmetic: there is a
  /// core for that thread, or it would mostly be waiting for a network.
  bool overlap_pays = true;
  /// Otherwise background collectives are left in their lane, for the rank's own thread.
  std::atomic<WorkQueue*> postponed = nullptr;

  /// Hands postponed collectives to their helper thread, unless they are in the lane `except`. The
  /// rank calls it before it blocks, since the ranks that it waits for may be waiting for those.
  void resume_postponed(const WorkQueue* except = nullptr);
  /// Whether a send or a receive that was started in the background has yet to be done.
  bool has_messages_under_way() const;
  /// Runs what is left of all groups' calls, and refuses new ones. Returns the first error that
  /// nobody waited for.
  std::exception_ptr close_groups();
  /// Shuts the devices' back ends down, together with the other ranks.
  void finish_transports();
};

struct StartOptions {
  /// If false, the work may not begin until it is waited for.
  bool in_background = false;
  /// An earlier collective of this group. If that fails, this one fails too, without starting.
  const dist::Work* after = nullptr;
  /// Where overlap does not pay, a background collective begins only once this rank blocks in a
  /// call or a wait. This makes it begin now regardless, as sends and receives always do.
  bool at_once = false;
};

/// What stands behind a ProcessGroup: it orders calls, checks that the ranks agree on them, and
/// only then lets a back end move the bytes.
class GroupImpl : public std::enable_shared_from_this<GroupImpl> {
 public:
  /// Moves the data of a call that the ranks agree on, and returns the result. `calls` holds each
  /// rank's, and is empty for send and recv.
  using Transfer = std::function<Tensor(Transport& transport, const CollectiveDesc& call,
                                        std::span<const CollectiveDesc> calls)>;

  /// The group of the whole job.
  static dist::ProcessGroup create(std::shared_ptr<RankContext> owner,
                                   std::unique_ptr<HostTransport> host, int rank, int size);
  /// `members` are the job's ranks. `id` is the same on all of them, and no other group's.
  GroupImpl(std::shared_ptr<RankContext> owner, std::unique_ptr<HostTransport> host, int rank,
            std::vector<int> members, std::uint64_t id);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  RankContext& owner() const { return *owner_; }

  const char* backend_name() const { return host_->name(); }

  dist::Work start(const CollectiveDesc& call, Transfer transfer, const StartOptions& options = {});
  /// An all_reduce, broadcast or recv that overwrites `tensor`, or a send of it.
  dist::Work start_in_place(const CollectiveDesc& call, const Tensor& tensor,
                            const StartOptions& options = {});
  /// The same, and waits for it.
  void run_in_place(const CollectiveDesc& call, const Tensor& tensor);
  /// Collective. Returns each rank's `note`, and moves nothing else.
  std::vector<std::uint32_t> share_notes(const CollectiveDesc& call);
  /// Runs the `transfer` of a collective that the ranks agreed on earlier, and that was deferred.
  void run_deferred(const std::function<void()>& transfer);
  dist::ProcessGroup split(int color, int key, const std::source_location& site);

  /// A number that is the same on all ranks, and different each time.
  std::uint64_t next_tag() { return ++tags_; }

 private:
  friend struct RankContext;

  static dist::ProcessGroup add(const std::shared_ptr<GroupImpl>& group);
  static bool is_dropped(const std::shared_ptr<GroupImpl>& group);
  /// Collective. Frees the groups, with their communicators, that no rank holds any more.
  void free_dropped_groups(const std::source_location& site);

  Transport& transport_for(const CollectiveDesc& call);
  WorkQueue& queue_for(const CollectiveDesc& call);
  /// `data` is the tensor of an in-place call, and otherwise undefined.
  dist::Work submit(const CollectiveDesc& call, const Array& data, Transfer transfer,
                    const StartOptions& options);
  bool only_reads(const CollectiveDesc& call) const;
  std::span<const CollectiveDesc> agree_on(const CollectiveDesc& call, const Array& data);
  /// Runs `step`, which talks to other ranks. If it fails half-way the group is beyond use.
  template <class Step>
  auto communicate(const Step& step);

  std::shared_ptr<RankContext> owner_;
  std::unique_ptr<HostTransport> host_;
  std::unique_ptr<Transport> device_;     ///< Made when the first tensor on a GPU comes.
  std::unique_ptr<Transport> deferring_;  ///< Stands in for `device_` while a step is deferred.
  int rank_;
  std::vector<int> members_;
  std::uint64_t id_;
  std::uint64_t splits_ = 0;
  std::int64_t collectives_ = 0;
  std::uint64_t tags_ = 0;
  bool closed_ = false;
  std::atomic<bool> broken_ = false;
  /// One for the collectives and one for each direction to each peer, so that two ranks which
  /// both send before they receive do not block each other.
  std::map<int, WorkQueue> queues_;
};

struct GroupAccess {
  static GroupImpl& group(const dist::ProcessGroup& handle) { return *handle.group_; }
  static dist::ProcessGroup handle(std::shared_ptr<GroupImpl> group) {
    return dist::ProcessGroup(std::move(group));
  }
  /// Lets the work finish unobserved: its error, if any, will not fail the rank.
  static void abandon(const dist::Work& work) { work.task_->outcome_claimed = true; }
};

}  // namespace lockstep::detail
