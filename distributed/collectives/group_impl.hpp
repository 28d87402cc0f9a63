#pragma once

#include <map>

#include <lockstep/core/background_write.hpp>
#include <lockstep/distributed/collectives/rank_context.hpp>

namespace lockstep::detail {

class Prefetcher;

/// Says when a collective may begin.
struct StartOptions {
  /// If true, a helper thread may run the collective. If false, it runs when it is waited for.
  bool in_background = false;
  /// An earlier collective of this group. If that one fails, this one fails too, without starting.
  const dist::Work* after = nullptr;
  /// On a rank that cannot overlap (see `RankContext::can_overlap`), a background collective begins
  /// only once the rank blocks. Set this to make it begin now, as sends and receives always do.
  bool at_once = false;
  /// Reads a copy of the input, so that the caller may change the input at once.
  bool copies_input = false;
};

/// The implementation of a ProcessGroup. It runs collectives in the order in which they were
/// started. For each, it checks that the ranks agree on it, and then has a transport move the data.
class GroupImpl : public std::enable_shared_from_this<GroupImpl> {
 public:
  /// Moves the data of a collective that the ranks have agreed on, and returns its result. `descs`
  /// holds every rank's description. It may be empty for an operation that works in place.
  using Transfer = std::function<Tensor(Transport& transport, const CollectiveDesc& desc,
                                        std::span<const CollectiveDesc> descs)>;

  /// Returns the group of the whole job.
  static dist::ProcessGroup create(std::shared_ptr<RankContext> owner,
                                   std::unique_ptr<ControlChannel> control);
  /// `id` is the same on all the group's ranks, and differs from that of every other group.
  GroupImpl(std::shared_ptr<RankContext> owner, std::unique_ptr<ControlChannel> control,
            std::uint64_t id)
      : owner_(std::move(owner)), control_(std::move(control)), id_(id) {}

  int rank() const { return control_->members.rank; }
  int size() const { return control_->members.size(); }
  RankContext& owner() const { return *owner_; }
  ControlChannel& control() const { return *control_; }
  /// Returns a new number each time. The ranks get the same numbers if they ask in the same order.
  std::uint64_t next_tag() { return ++tags_; }

  /// Starts a collective whose data `transfer` moves. `data` is the array of an operation that
  /// works in place, and is otherwise undefined.
  dist::Work start(const CollectiveDesc& desc, Transfer transfer, const StartOptions& options = {},
                   const Array& data = {});
  /// Starts an all-reduce, broadcast or receive that overwrites `tensor`, or a send of it.
  dist::Work start_in_place(const CollectiveDesc& desc, const Tensor& tensor,
                            const StartOptions& options = {});

  // Defined in group_operations.cpp.

  /// Does what `start_in_place(desc, tensor).wait()` does, but faster for a small CPU tensor.
  void run_in_place(const CollectiveDesc& desc, const Tensor& tensor);
  /// Does what `start_in_place` does, but the caller may use `tensor` before it waits.
  dist::Work start_async(const CollectiveDesc& desc, const Tensor& tensor, StartOptions options);
  /// Starts an all-gather or a reduce-scatter from `in` to `out`, which is also its result.
  dist::Work start_in_parts(const CollectiveDesc& desc, const Array& in, const Array& out,
                            const std::vector<std::int64_t>& starts,
                            const StartOptions& options = {});
  /// Starts a collective that moves no data.
  dist::Work start_barrier(const CollectiveDesc& desc, const StartOptions& options = {});
  /// Runs a collective that only returns every rank's `desc.payload`.
  std::vector<std::uint32_t> exchange_payloads(const CollectiveDesc& desc);
  /// Runs the `transfer` of a collective that the ranks agreed on earlier.
  void run_agreed_transfer(const std::function<void()>& transfer);

  /// Implements `ProcessGroup::split`. Defined in group_split.cpp.
  dist::ProcessGroup split(int color, int key, const std::source_location& site);

  /// What the group's FullySharded layers share; see sharding/prefetcher.hpp.
  std::weak_ptr<Prefetcher> prefetcher;

 private:
  friend struct RankContext;
  static constexpr int kCollectiveQueue = 0;

  void schedule(const CollectiveDesc& desc, const std::shared_ptr<WorkState>& work,
                const StartOptions& options);
  std::span<const CollectiveDesc> agree(const CollectiveDesc& desc, const Array& data);
  bool can_run_at_once(const CollectiveDesc& desc);
  void agree_with_peer(const CollectiveDesc& desc);
  Transport& transport_for(const CollectiveDesc& desc);
  WorkQueue& queue_for(const CollectiveDesc& desc);
  /// Returns true if the operation leaves this rank's tensor unchanged.
  bool only_reads(const CollectiveDesc& desc) const;

  static dist::ProcessGroup add_to_owner(const std::shared_ptr<GroupImpl>& group);
  static bool is_dropped(const std::shared_ptr<GroupImpl>& group);
  void free_dropped_groups(const std::source_location& site);

  /// Runs `step`, which talks to other ranks. If it throws, the ranks may have stopped at different
  /// points of it, so the group refuses all later communication.
  template <class Step>
  auto communicate(const Step& step) {
    if (broken_) {
      throw dist::CollectiveError(
          "[ProcessGroup] an earlier call failed half-way, so this group cannot be used again");
    }
    const IgnoreBackgroundWrites transferring;
    try {
      return step();
    } catch (...) {
      broken_ = true;
      throw;
    }
  }

  std::shared_ptr<RankContext> owner_;
  std::unique_ptr<ControlChannel> control_;
  std::unique_ptr<Transport> cpu_transport_ = owner_->connect_cpu(*control_);
  std::unique_ptr<Transport> device_transport_;  ///< Made for the first tensor on a GPU.
  std::uint64_t id_;
  std::uint64_t splits_ = 0;
  std::int64_t collectives_ = 0;
  std::uint64_t tags_ = 0;
  bool closed_ = false;
  std::atomic<bool> broken_ = false;
  std::map<int, WorkQueue> queues_;  ///< See `queue_for`.
};

/// Gives the library access to the private parts of ProcessGroup and Work.
struct GroupAccess {
  static GroupImpl& group(const dist::ProcessGroup& handle) { return *handle.group_; }
  static dist::ProcessGroup handle(std::shared_ptr<GroupImpl> group) {
    return dist::ProcessGroup(std::move(group));
  }
  /// Lets `work` finish without anyone waiting for it. If it fails, that does not fail the rank.
  static void abandon(const dist::Work& work) { work.state_->error_claimed = true; }
};

}  // namespace lockstep::detail
