#include <algorithm>
#include <cstdio>
#include <deque>
#include <sstream>
#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/final_drift_check.hpp>
#include <lockstep/distributed/launch/restarts.hpp>
#include <lockstep/distributed/launch/supervisor.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

/// Tells a child process which rank it is. Its value is the supervisor's process id, the JobStore's
/// file descriptor and the rank, separated by spaces.
constexpr const char* kAssignmentVariable = "LOCKSTEP_INTERNAL_ASSIGNMENT";
constexpr auto kCheckRanksEvery = 5ms;
/// After a signal, traced ranks get this long, because they take turns to write their spans.
constexpr auto kTraceGrace = 30s;

// The signal handler uses these two.
std::atomic<JobStore*> supervised = nullptr;
std::atomic<int> supervisor_signal = 0;

bool on_supervisor_signal(int signal) {
  if (!supervised.load()->accepts_stop(signal)) supervisor_signal = signal;
  return true;
}

/// Returns a rank's share of `cores`. It is at least one core, unless `cores` is empty.
std::span<const int> share_of(std::span<const int> cores, std::size_t rank, std::size_t ranks) {
  if (cores.empty()) return cores;
  return cores.subspan(rank * cores.size() / ranks, std::max<std::size_t>(1, cores.size() / ranks));
}

/// One attempt at the job.
struct Attempt {
  int exit_code;
  bool was_cut_short = false;  ///< A rank has failed, and nobody has asked the job to stop.
};

Attempt run_ranks(JobStore& job) {
  supervised = &job;
  const auto signals = os::SignalHandlers::for_stops(on_supervisor_signal);
  const os::SigchldGuard children;
  std::fflush(nullptr);
  const std::vector<int> bound_cores = os::openmp_bound_cores();
  std::deque<os::ChildProcess> processes;
  for (int rank = 0; rank < job.size(); ++rank) {
    processes.emplace_back(assignment_variable(job, rank), job.memory().descriptor(),
                           share_of(bound_cores, rank, job.size()));
  }

  std::vector<int> exit_codes(job.size());
  std::optional<Clock::time_point> kill_at;
  while (std::ranges::any_of(processes, &os::ChildProcess::running)) {
    std::this_thread::sleep_for(kCheckRanksEvery);
    for (int rank = 0; rank < job.size(); ++rank) {
      if (const std::optional<os::ExitStatus> status = processes[rank].poll()) {
        exit_codes[rank] = exit_code_of(*status);
        record_exit(job, rank, *status);
      }
    }
    const int signal = supervisor_signal;
    if ((signal != 0 && job.stop_signal() != 0) || job.stop_is_overdue()) break;
    if (!kill_at && (signal != 0 || job.first_failed())) {
      kill_at = Clock::now() + (signal != 0 && has_trace_file() ? kTraceGrace : kFailureGrace);
      if (signal != 0) std::ranges::for_each(processes, [&](const auto& p) { p.send(signal); });
    }
    if (kill_at && Clock::now() > *kill_at) break;
  }
  processes.clear();
  for (int rank = 0; rank < job.size(); ++rank) job.mark_stopped(rank);

  if (supervisor_signal != 0) return {report_stop(supervisor_signal)};
  check_final_drift(job);
  const std::optional<int> first = job.first_failed();
  if (!first) return {job.stop_signal() != 0 ? report_stop(job.stop_signal()) : 0};
  report_failure(job);
  return {std::max(1, exit_codes[*first]), !has_failed_by_drift(job) && job.stop_signal() == 0};
}

}  // namespace

Supervised supervise(const Settings& settings) {
  if (settings.on_gpus) prepare_gpu_ranks();
  for (Restarts restarts(settings.max_restarts);;) {
    const auto job = std::make_shared<JobStore>(settings.ranks);
    const Attempt attempt = run_ranks(*job);
    if (!attempt.was_cut_short || !restarts.allow_after(*job, true))
      return {attempt.exit_code, job};
  }
}

std::string assignment_variable(const JobStore& job, int rank) {
  return message("{}={} {} {}", kAssignmentVariable, os::process_id(), job.memory().descriptor(),
                 rank);
}

std::optional<Assignment> take_assignment() {
  std::istringstream fields(os::get_env(kAssignmentVariable).value_or(""));
  int supervisor = 0;
  int descriptor = 0;
  int rank = 0;
  // A program that a rank starts before dist::run inherits the variable too. Its parent is not the
  // supervisor, so it is not a rank.
  if (!(fields >> supervisor >> descriptor >> rank) || supervisor != os::parent_process_id()) {
    return std::nullopt;
  }
  os::unset_env(kAssignmentVariable);
  os::restore_program_name();
  return Assignment{std::make_shared<JobStore>(JobStore::Inherited{descriptor}), rank};
}

}  // namespace lockstep::detail
