#include <cstdio>
#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/launch/restarts.hpp>
#include <lockstep/distributed/launch/task_supervisor.hpp>

namespace lockstep::detail {
namespace {

std::atomic<int> signal_to_pass_on = 0;

bool on_task_signal(int signal) {
  signal_to_pass_on = signal;
  return true;
}

/// Waits for the child, and passes signals on to it. Sets `was_signalled` if there was one.
os::ExitStatus wait_for(os::ChildProcess& child, bool& was_signalled) {
  while (true) {
    const std::optional<os::ExitStatus> status = child.poll();
    if (const int signal = signal_to_pass_on.exchange(0)) {
      was_signalled = true;
      child.send(signal);
    }
    if (status) return *status;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace

Supervised supervise_task(const Settings& settings, const LaunchInfo& launch) {
  const auto signals = os::SignalHandlers::for_stops(on_task_signal);
  const os::SigchldGuard children;
  std::fflush(nullptr);
  for (Restarts restarts(settings.max_restarts);;) {
    const auto store = std::make_shared<JobStore>(1);
    JobStore& outcome = *store;
    os::ChildProcess child(assignment_variable(outcome, Assignment::kLaunchersTask),
                           outcome.memory().descriptor(), os::openmp_bound_cores());
    bool was_signalled = false;
    const os::ExitStatus status = wait_for(child, was_signalled);
    // A child that has died has told us nothing.
    const bool has_died = outcome.state(0) != JobStore::State::Finished &&
                          !outcome.first_failed() &&
                          (outcome.state(0) == JobStore::State::Running || status.signal != 0);
    if (has_died) record_exit(outcome, 0, {std::max(1, status.exit_code), status.signal});
    // The other ranks report a death too, but only Slurm and mpirun put their lines in our log.
    const bool reports =
        has_died ? launch.kind == LaunchInfo::Kind::Torchrun : outcome.claim_report();
    if (has_died && reports) report(message("rank {} {}", launch.rank, outcome.failure(0)));
    const bool has_launcher = launch.process == 0 || os::descends_from(launch.process);
    if (was_signalled || !has_launcher || !outcome.first_failed() ||
        !restarts.allow_after(outcome, reports))
      return {exit_code_of(status), store};
  }
}

void tell_task_supervisor(const JobStore& job, bool has_reported, JobStore& outcome) {
  if (!has_reported) outcome.claim_report();
  const int rank = deciding_rank(job);
  outcome.slot(0).failed_step = job.slot(rank).failed_step.load();
  outcome.mark_failed(0, job.failure(rank));
}

}  // namespace lockstep::detail
