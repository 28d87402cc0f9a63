#pragma once

#include <lockstep/distributed/launch/job_monitor.hpp>
#include <lockstep/distributed/launch/local_rendezvous.hpp>
#include <lockstep/distributed/launch/rank.hpp>
#include <lockstep/distributed/launch/supervisor.hpp>
#include <lockstep/distributed/rendezvous/rendezvous.hpp>

namespace lockstep::detail {

/// A rank that is a process of its own. It adds to `Rank` the handling of signals and, under a
/// launcher, the meeting with the other tasks and the watch over them.
class Task : NonCopyable {
 public:
  /// Makes this process a rank of a supervisor's job, or the only rank of its own.
  Task(Settings settings, std::shared_ptr<JobStore> job, int rank);
  /// Makes this process a rank of a launcher's job. `supervisor` is the store that it shares with
  /// `supervise_task`, if that has started it.
  Task(Settings settings, const LaunchInfo& launch,
       const std::shared_ptr<JobStore>& supervisor = nullptr);
  /// Makes this process the rank that a supervisor has assigned to it.
  static std::unique_ptr<Task> assigned(const char* op, const dist::RunOptions& options,
                                        const Assignment& assignment);

  /// Returns the group of the whole job, or null if another rank has failed first.
  dist::ProcessGroup* start();

  struct Outcome {
    std::exception_ptr error;  ///< This rank's own.
    int exit_code = 0;
  };
  /// Ends the rank as `Rank::end` does. Under a launcher, it also waits for the job to end.
  Outcome end(std::exception_ptr error);

  JobStore& job() const { return *rank_.job; }

 private:
  std::chrono::milliseconds local_timeout() const;
  bool share_host();
  void connect_hosts();

  Settings settings_;
  Traffic traffic_ = Traffic::SharedMemory;
  std::optional<rendezvous::Meeting> meeting_;  ///< It is set under a launcher.
  std::optional<LocalRendezvous> rendezvous_;
  Rank rank_;
  bool has_started_ = false;
  std::optional<JobMonitor> monitor_;
  // These take the monitor's place if there is no launcher.
  std::jthread trace_writer_;
  std::optional<RankSignals> signals_;
};

/// What `dist::run` and `dist::init` know of each other's calls in this process.
struct JobHistory {
  std::atomic<int> begun = 0;
  std::atomic<bool> is_running = false;
};
inline JobHistory job_history;

}  // namespace lockstep::detail
