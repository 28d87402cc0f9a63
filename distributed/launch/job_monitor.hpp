#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/rank_signals.hpp>
#include <lockstep/distributed/launch/launcher.hpp>
#include <lockstep/distributed/launch/rank_trace.hpp>
#include <lockstep/distributed/launch/status_sync.hpp>

namespace lockstep::detail {

/// A thread in each rank that a launcher started. Together these threads do a supervisor's work,
/// which launchers do late or not at all. They notice that a rank or the launcher has died, end the
/// job, and report the cause once.
class JobMonitor {
 public:
  /// Starts the thread. If it has to end the process, it writes the rank's `trace` first.
  /// `supervisor` is the store that it shares with `supervise_task`, or null.
  JobMonitor(std::shared_ptr<JobStore> job, LaunchInfo launch, std::chrono::milliseconds timeout,
             RankTrace& trace, std::shared_ptr<JobStore> supervisor);

  /// Records that this rank has connected to all the others, which ends the start-up timeout.
  /// `network` is null if the job does not use one, and `link` unless this rank is its host's
  /// first.
  void mark_started(std::shared_ptr<net::Network> network, std::unique_ptr<StatusLink> link);
  /// Waits for the job to end, and returns the exit code. Call it when the rank has nothing left to
  /// do. If the job fails and this is not called in time, the monitor ends the process itself.
  int finish();

 private:
  void watch();
  void poll_once();
  void detect_dead_ranks(bool check_all_ranks);
  void check_startup_timeout();
  bool all_are_done();
  bool reports_on_this_host() const;
  int conclude();

  std::shared_ptr<JobStore> job_;
  LaunchInfo launch_;
  std::chrono::milliseconds timeout_;
  RankTrace& trace_;
  Clock::time_point start_ = Clock::now();
  RankSignals signals_;
  os::ExitNote exit_note_;
  std::shared_ptr<JobStore> supervisor_;
  // The thread uses these two only once `started_` is set.
  std::shared_ptr<net::Network> network_;
  std::optional<StatusSync> status_sync_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> returned_ = false;
  std::optional<Clock::time_point> deadline_;  ///< When to stop waiting for ranks after a failure.
  bool stall_reported_ = false;
  int exit_code_ = 1;
  std::thread thread_;
};

}  // namespace lockstep::detail
