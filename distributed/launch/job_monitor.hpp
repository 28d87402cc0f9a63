#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include <lockstep/distributed/job/rank_signals.hpp>
#include <lockstep/distributed/launch/launcher.hpp>
#include <lockstep/distributed/launch/status_sync.hpp>

namespace lockstep::detail {

/// A thread in each launched rank. Together they do a supervisor's work, which a launcher does late
/// or not at all: notice that a rank or the launcher has gone, end the job, and say why, once.
class JobMonitor {
 public:
  JobMonitor(std::shared_ptr<JobStore> job, LaunchInfo launch, std::chrono::milliseconds timeout);

  /// The rank has met all the others; until then the timeout runs. `network` is null unless the
  /// job runs on MPI.
  void mark_started(std::shared_ptr<net::Network> network);
  /// Call when the rank has nothing left to do. Waits for the job's end, and returns the exit
  /// code. If the job fails and this is not called in time, the process ends without it.
  int finish();

 private:
  using Clock = std::chrono::steady_clock;

  void watch();
  void poll_once();
  void detect_dead_ranks(bool check_all_ranks);
  void check_startup_timeout();
  bool all_are_done() const;
  bool reports_on_this_host() const;
  int conclude();

  std::shared_ptr<JobStore> job_;
  LaunchInfo launch_;
  std::chrono::milliseconds timeout_;
  Clock::time_point start_ = Clock::now();
  RankSignals signals_;
  os::ExitNote exit_note_;
  std::optional<StatusSync> status_sync_;  ///< The thread looks at it only once `started_`.
  std::atomic<bool> started_ = false;
  std::atomic<bool> returned_ = false;
  std::optional<Clock::time_point> deadline_;  ///< On ranks that are not done after a failure.
  bool stall_reported_ = false;
  int exit_code_ = 1;
  std::thread thread_;
};

}  // namespace lockstep::detail
