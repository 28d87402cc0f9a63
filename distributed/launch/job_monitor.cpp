#include <cstdio>
#include <cstdlib>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/waiter.hpp>
#include <lockstep/distributed/launch/job_monitor.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kMonitorInterval = 20ms;
/// A second after a death, mpirun kills the rest, and the cause must have been told by then.
constexpr auto kGraceAfterDeath = 500ms;
/// A launcher blames the first task to exit, so the cause gets a head start.
constexpr auto kHeadStart = 200ms;

}  // namespace

JobMonitor::JobMonitor(std::shared_ptr<JobStore> job, LaunchInfo launch,
                       std::chrono::milliseconds timeout)
    : job_(std::move(job)),
      launch_(std::move(launch)),
      timeout_(timeout),
      signals_(job_, launch_.rank, RankSignals::Fallback::Record),
      exit_note_(job_->slot(launch_.rank).exit_note),
      thread_([this] { watch(); }) {}

void JobMonitor::mark_started(std::shared_ptr<net::Network> network) {
  if (network) status_sync_.emplace(std::move(network), *job_, launch_.rank);
  started_ = true;
}

int JobMonitor::finish() {
  returned_ = true;
  thread_.join();
  return exit_code_;
}

void JobMonitor::watch() {
  while (true) {
    try {
      poll_once();
    } catch (const std::exception& error) {
      job_->mark_failed(launch_.rank, message("failed: {}", error.what()));
    }
    if (all_are_done()) break;
    if (!deadline_ && job_->first_failed()) deadline_ = Clock::now() + kFailureGrace;
    if (deadline_ && Clock::now() > *deadline_) break;
    std::this_thread::sleep_for(kMonitorInterval);
  }
  exit_code_ = conclude();
  if (returned_) return;
  std::fflush(stdout);
  std::_Exit(exit_code_);
}

void JobMonitor::poll_once() {
  const int rank = launch_.rank;
  const bool returned = returned_;
  const int signal = RankSignals::fatal();
  // A launcher answers a rank's death by signalling the others, and the death is then the cause.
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
}

/// Usually each rank watches only the next, so that the work does not grow with their number.
void JobMonitor::detect_dead_ranks(bool check_all_ranks) {
  for (int step = 1; step < job_->size(); ++step) {
    const int rank = (launch_.rank + step) % job_->size();
    JobStore::RankSlot& slot = job_->slot(rank);
    if (!slot.is_local || slot.is_done) continue;
    if (job_->memory().is_held_by_another(rank)) {
      if (check_all_ranks) continue;
      return;
    }
    if (slot.is_done) continue;  // It has left in good order this very moment.
    const std::optional<os::Ending> ending = os::ExitNote::read(slot.exit_note);
    const bool on_mpi = started_ && status_sync_;
    if (!ending) {
      job_->mark_failed(rank, "was killed, or ended without a word");
    } else if (on_mpi && exit_code_of(*ending) == 0) {
      job_->mark_failed(rank, "called exit; on MPI, a rank's function must return");
    } else {
      record_exit(*job_, rank, *ending);
    }
    slot.is_done = true;
    if (!deadline_ && job_->first_failed()) deadline_ = Clock::now() + kGraceAfterDeath;
    if (on_mpi) status_sync_->send_status(rank);
  }
}

void JobMonitor::check_startup_timeout() {
  const auto waited = std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start_);
  if (waited < warn_after(timeout_) || job_->first_failed()) return;
  std::vector<int> absent;
  for (int rank = 0; rank < job_->size(); ++rank) {
    if (!job_->slot(rank).is_local) absent.push_back(rank);
  }
  const bool all_local_arrived = launch_.size - std::ssize(absent) >= launch_.local_size;
  const std::string whom = all_local_arrived                    ? "MPI to start on all ranks"
                           : launch_.local_size == launch_.size ? list_ranks(absent)
                                                                : "the other ranks on this host";
  using Seconds = std::chrono::duration<double>;
  if (waited >= timeout_) {
    job_->mark_failed(launch_.rank,
                      message("failed: [dist::run] the timeout of {} s passed while waiting for {}",
                              Seconds(timeout_).count(), whom));
  } else if (!std::exchange(stall_reported_, true)) {
    report(message("rank {} has waited {} s for {} in dist::run; the variables are {}",
                   launch_.rank, Seconds(warn_after(timeout_)).count(), whom, launch_.variables));
  }
}

bool JobMonitor::all_are_done() const {
  for (int rank = 0; rank < job_->size(); ++rank) {
    if (!job_->slot(rank).is_done) return false;
  }
  return !started_ || !status_sync_ || status_sync_->is_complete();
}

/// All hosts know how the job ended. The one with the lowest failed rank, or rank 0, says it.
bool JobMonitor::reports_on_this_host() const {
  for (int rank = 0; rank < job_->size(); ++rank) {
    if (job_->state(rank) == JobStore::State::Failed) return job_->slot(rank).is_local;
  }
  return job_->slot(0).is_local;
}

int JobMonitor::conclude() {
  const std::optional<int> first = job_->first_failed();
  if (!first && job_->stop_signal() == 0) return 0;
  for (int rank = 0; rank < job_->size(); ++rank) job_->mark_stopped(rank);
  const bool reports = reports_on_this_host() && job_->claim_report();
  if (reports && first) report_failure(*job_);
  if (reports && !first) report_stop(job_->stop_signal());
  if (first ? first != launch_.rank : !reports) std::this_thread::sleep_for(kHeadStart);

  const int signal = first ? RankSignals::fatal() : job_->stop_signal();
  return exit_code_of({.exit_code = 1, .signal = signal});
}

}  // namespace lockstep::detail
