#include <cstdio>
#include <cstdlib>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/final_drift_check.hpp>
#include <lockstep/distributed/job/waiter.hpp>
#include <lockstep/distributed/launch/job_monitor.hpp>
#include <lockstep/distributed/launch/task_supervisor.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kMonitorInterval = 20ms;
/// How long to wait for the other ranks after a rank has died. mpirun kills them after a second,
/// and the cause must be reported before that.
constexpr auto kGraceAfterDeath = 500ms;
/// A launcher blames the first task that exits. So the other ranks exit this much later than the
/// one that failed.
constexpr auto kHeadStart = 200ms;

}  // namespace

JobMonitor::JobMonitor(std::shared_ptr<JobStore> job, LaunchInfo launch,
                       std::chrono::milliseconds timeout, RankTrace& trace,
                       std::shared_ptr<JobStore> supervisor)
    : job_(std::move(job)),
      launch_(std::move(launch)),
      timeout_(timeout),
      trace_(trace),
      signals_(job_, launch_.rank, RankSignals::Fallback::Record),
      exit_note_(job_->slot(launch_.rank).exit_note),
      supervisor_(std::move(supervisor)),
      thread_([this] { watch(); }) {}

void JobMonitor::mark_started(std::shared_ptr<net::Network> network,
                              std::unique_ptr<StatusLink> link) {
  if (link) status_sync_.emplace(std::move(link), network->hosts(), *job_, launch_.rank);
  network_ = std::move(network);
  started_ = true;
}

int JobMonitor::finish() {
  returned_ = true;
  thread_.join();
  return exit_code_;
}

/// The monitor's thread. It polls until all ranks are done, or until the deadline after a failure.
void JobMonitor::watch() {
  if (supervisor_) supervisor_->mark_running(0);
  while (true) {
    try {
      poll_once();
      if (all_are_done()) break;
    } catch (...) {
      record_error(*job_, launch_.rank, std::current_exception());
    }
    if (!deadline_ && job_->first_failed()) deadline_ = Clock::now() + kFailureGrace;
    if (deadline_ && Clock::now() > *deadline_) break;
    std::this_thread::sleep_for(kMonitorInterval);
  }
  exit_code_ = conclude();
  if (returned_) return;
  trace_.write_early();
  std::fflush(stdout);
  std::_Exit(exit_code_);
}

void JobMonitor::poll_once() {
  const int rank = launch_.rank;
  const bool returned = returned_;
  const int signal = RankSignals::fatal();
  // When a rank dies, a launcher signals the others. So after a signal, first look for a dead rank,
  // which would be the real cause.
  detect_dead_ranks(signal != 0);
  if (!started_) check_startup_timeout();

  std::string end;
  if (job_->stop_is_overdue())
    end = "did not stop in time after " + os::signal_name(job_->stop_signal());
  if (launch_.process != 0 && !os::descends_from(launch_.process)) end = "lost the launcher";
  if (signal != 0) end = "got " + os::signal_name(signal);
  if (!end.empty()) {
    const std::optional<int> first = job_->first_failed();
    if (first && job_->failure(*first) != end) {
      job_->mark_stopped(rank);
    } else {
      job_->mark_failed(rank, end);
    }
  }
  if (returned || !end.empty()) job_->slot(rank).is_done = true;
  if (started_ && status_sync_) status_sync_->exchange();
  if (started_ && network_) network_->make_progress();
}

/// Records the ranks on this host whose processes have died. A living rank holds a lock, which the
/// kernel releases when it dies. Unless `check_all_ranks` is set, the search stops at the next
/// living rank, so that its cost does not grow with the number of ranks.
void JobMonitor::detect_dead_ranks(bool check_all_ranks) {
  for (int step = 1; step < job_->size(); ++step) {
    const int rank = (launch_.rank + step) % job_->size();
    JobStore::RankSlot& slot = job_->slot(rank);
    if (!slot.is_local) continue;
    if (job_->memory().is_held_by_another(rank)) {
      if (check_all_ranks) continue;
      return;
    }
    if (slot.is_done && (job_->first_failed() || job_->all_are_done())) continue;  // It may exit.
    const std::optional<os::ExitStatus> status = os::ExitNote::read(slot.exit_note);
    if (!status || slot.is_done) {
      job_->mark_failed(rank, kKilled);
    } else if (started_ && network_ && exit_code_of(*status) == 0) {
      job_->mark_failed(rank, "called exit; on several hosts, a rank's function must return");
    } else {
      record_exit(*job_, rank, *status);
    }
    slot.is_done = true;
    if (!deadline_ && job_->first_failed()) deadline_ = Clock::now() + kGraceAfterDeath;
  }
}

/// Warns, and later fails this rank, if the other ranks take too long to join the job.
void JobMonitor::check_startup_timeout() {
  const auto waited = std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start_);
  if (waited < warn_after(timeout_) || job_->first_failed()) return;
  std::vector<int> absent;
  for (int rank = 0; rank < job_->size(); ++rank) {
    if (!job_->slot(rank).is_local) absent.push_back(rank);
  }
  const bool all_local_arrived = launch_.size - std::ssize(absent) >= launch_.local_size;
  const std::string whom = all_local_arrived ? "MPI to start on all ranks"
                           : launch_.local_size == launch_.size
                               ? list_ranks(absent) + " on this host"
                               : "the other ranks on this host";
  if (waited >= timeout_) {
    job_->mark_failed(launch_.rank,
                      message("failed: [{}] the timeout of {} s passed while waiting for {}",
                              launch_.op, in_seconds(timeout_), whom));
  } else if (!std::exchange(stall_reported_, true)) {
    report(message("rank {} has waited {} s for {} in {}; the variables are {}", launch_.rank,
                   in_seconds(warn_after(timeout_)), whom, launch_.op, launch_.variables));
  }
}

bool JobMonitor::all_are_done() {
  return job_->all_are_done() && (!started_ || !status_sync_ || status_sync_->finish());
}

/// Every host knows how the job ended. Under torchrun, each has its own log, and so each reports.
/// The other launchers merge the logs. Only one host then reports: that of the lowest failed rank,
/// or else that of the lowest rank. A host that is lost cannot.
bool JobMonitor::reports_on_this_host() const {
  if (launch_.kind == LaunchInfo::Kind::Torchrun) return true;
  for (const bool must_have_failed : {true, false}) {
    for (int rank = 0; rank < job_->size(); ++rank) {
      if (job_->slot(rank).is_lost) continue;
      if (!must_have_failed || job_->state(rank) == JobStore::State::Failed)
        return job_->slot(rank).is_local;
    }
  }
  return true;
}

/// Reports how the job ended if that falls to this rank, and returns this rank's exit code.
int JobMonitor::conclude() {
  check_final_drift(*job_);
  const std::optional<int> first = job_->first_failed();
  const bool was_cut_short = first && job_->stop_signal() == 0 && !has_failed_by_drift(*job_);
  if (supervisor_ && !was_cut_short) supervisor_->mark_finished(0);
  if (!first && job_->stop_signal() == 0) return 0;
  for (int rank = 0; rank < job_->size(); ++rank) job_->mark_stopped(rank);
  const bool reports = reports_on_this_host() && job_->claim_report();
  if (reports && first) report_failure(*job_);
  if (reports && !first) report_stop(job_->stop_signal());
  if (supervisor_ && was_cut_short) tell_task_supervisor(*job_, reports, *supervisor_);
  const bool is_blamed = first ? first == launch_.rank : reports;
  if (!is_blamed && !supervisor_) std::this_thread::sleep_for(kHeadStart);

  const int signal = first ? RankSignals::fatal() : job_->stop_signal();
  return exit_code_of({.exit_code = 1, .signal = signal});
}

}  // namespace lockstep::detail
