#pragma once

#include <future>

#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/collectives/work_queue.hpp>

namespace lockstep::detail {

/// The state that all groups of one rank share. launch/rank.cpp fills it in, and so chooses the
/// backends. That is why this folder does not depend on any of them.
struct RankContext {
  using CloseHook = std::function<void()>;

  int local_rank = 0;
  Device device;
  std::string backend_name;
  std::vector<int> hosts;  ///< The lowest rank on each rank's host. It is empty without a network.
  /// True if this job may be the restart of one that has lost a host. That host can still hold a
  /// lock on a shared folder for a while.
  bool may_follow_lost_ranks = false;
  /// Identifies the process that restarts this rank, and so all attempts at the job. It is empty if
  /// there is none.
  std::string restarter;
  /// The write that `Checkpoint::save_async` has left running, if nobody has waited for it yet.
  std::shared_future<void> background_save;

  /// Makes a new group's transport for CPU tensors.
  std::function<std::unique_ptr<Transport>(ControlChannel&)> connect_cpu;
  /// Makes a group's transport for tensors on `device`, when the group first gets one.
  std::function<std::unique_ptr<Transport>(GroupImpl&)> connect_device;
  /// Keeps the other threads of the channel's ranks out of their device transports for as long as
  /// the returned lock is held. All those ranks must call it.
  std::function<std::unique_lock<std::mutex>(ControlChannel&, const CollectiveDesc&)> lock_devices;

  /// Owns the rank's groups until the rank ends, or until a split finds them unused. So dropping a
  /// ProcessGroup, as an exception does, never waits for another rank.
  std::vector<std::shared_ptr<GroupImpl>> groups;

  /// True if a collective on a helper thread can overlap with this rank's computation. It can if
  /// there is a spare core for that thread, or if the thread mostly waits for a network.
  bool can_overlap = true;
  /// Without overlap, background collectives are lazy: they stay in their work queue, and the
  /// rank's own thread runs them when it waits for them. This is the queue that holds such work.
  std::atomic<WorkQueue*> lazy_queue = nullptr;
  /// The hooks that `on_close` has registered.
  std::vector<std::weak_ptr<CloseHook>> close_hooks;

  /// Hands the lazy collectives to their helper thread, unless they are in the queue `except`. The
  /// rank calls this before it blocks, because the ranks that it waits for may need them first.
  void start_lazy_work(const WorkQueue* except = nullptr);
  /// Returns true if a send or receive that was started in the background has not finished.
  bool has_pending_point_to_point() const;
  /// Makes `close_groups` call `hook` first, if the hook still exists by then.
  void on_close(const std::shared_ptr<CloseHook>& hook);
  /// Finishes the queued work of all groups, and makes them refuse new work. It also waits for
  /// `background_save`. Returns the first error that nobody waited for.
  std::exception_ptr close_groups();
  /// Shuts down the device transports. All ranks must call it.
  void finish_transports();
};

}  // namespace lockstep::detail
