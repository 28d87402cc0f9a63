#include <cstdio>
#include <deque>
#include <sstream>
#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/call.hpp>
#include <lockstep/distributed/supervisor.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Holds "supervisor's-pid descriptor rank".
constexpr const char* kAssignmentVariable = "LOCKSTEP_INTERNAL_ASSIGNMENT";
constexpr auto kPollEvery = 5ms;
/// How long the survivors get to unwind and flush their files before they are killed.
constexpr auto kGrace = 1s;
constexpr int kSignalExitBase = 128;

/// At least one, if there are any.
std::span<const int> share_of(std::span<const int> cores, std::size_t rank, std::size_t ranks) {
  if (cores.empty()) return cores;
  return cores.subspan(rank * cores.size() / ranks, std::max<std::size_t>(1, cores.size() / ranks));
}

/// The first cause goes last, where a user looks.
void report_failure(const Job& job, int first) {
  std::map<std::string, std::vector<int>> ranks_by_failure;
  std::vector<int> stopped;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (job.state(rank) == Job::State::Failed) ranks_by_failure[job.failure(rank)].push_back(rank);
    if (job.state(rank) == Job::State::Stopped) stopped.push_back(rank);
  }
  const std::string cause = job.failure(first);
  for (const auto& [failure, ranks] : ranks_by_failure) {
    if (failure != cause) report(message("later, {} {}", list_ranks(ranks), failure));
  }
  const std::string consequence =
      stopped.empty() ? "" : message("{} stopped because ", list_ranks(stopped));
  report(message("{}{} {}", consequence, list_ranks(ranks_by_failure[cause]), cause));
}

}  // namespace

void report(const std::string& text) {
  std::fflush(stdout);
  std::fputs(message("{}: {}\n", os::program_name(), text).c_str(), stderr);
}

int supervise(Job& job) {
  const os::StopSignals signals;
  std::fflush(nullptr);
  const std::vector<int> bound_cores = os::openmp_bound_cores();
  std::deque<os::ProgramCopy> processes;
  const int descriptor = job.memory().descriptor();
  for (int rank = 0; rank < job.size(); ++rank) {
    processes.emplace_back(
        message("{}={} {} {}", kAssignmentVariable, os::process_id(), descriptor, rank), descriptor,
        share_of(bound_cores, rank, job.size()));
  }

  std::vector<int> exit_codes(job.size());
  std::optional<Clock::time_point> kill_at;
  while (std::ranges::any_of(processes, &os::ProgramCopy::running)) {
    std::this_thread::sleep_for(kPollEvery);
    for (int rank = 0; rank < job.size(); ++rank) {
      const std::optional<os::ProgramCopy::Ending> ending = processes[rank].poll();
      if (!ending) continue;
      exit_codes[rank] = ending->signal != 0 ? kSignalExitBase + ending->signal : ending->exit_code;
      if (ending->signal != 0) {
        job.mark_failed(rank, "died of " + os::signal_name(ending->signal));
      } else if (ending->exit_code != 0) {
        job.mark_failed(rank, message("exited with code {}", ending->exit_code));
      } else if (job.state(rank) == Job::State::Starting) {
        job.mark_failed(
            rank, "exited before dist::run; the code before that call runs again in every rank");
      } else {
        job.mark_finished(rank);
      }
    }
    if (const int signal = os::StopSignals::received();
        !kill_at && (signal != 0 || job.first_failed())) {
      kill_at = Clock::now() + kGrace;
      if (signal != 0) std::ranges::for_each(processes, [&](const auto& p) { p.send(signal); });
    }
    if (kill_at && Clock::now() > *kill_at) break;
  }
  processes.clear();
  for (int rank = 0; rank < job.size(); ++rank) job.mark_stopped(rank);

  if (const int signal = os::StopSignals::received(); signal != 0) {
    report("stopped by " + os::signal_name(signal));
    return kSignalExitBase + signal;
  }
  const std::optional<int> first = job.first_failed();
  if (!first) return 0;
  report_failure(job, *first);
  return std::max(1, exit_codes[*first]);
}

std::optional<Assignment> take_assignment() {
  std::istringstream fields(os::get_env(kAssignmentVariable).value_or(""));
  int supervisor = 0;
  int descriptor = 0;
  int rank = 0;
  // A program that a rank started before dist::run sees the variable too, but has another parent.
  if (!(fields >> supervisor >> descriptor >> rank) || supervisor != os::parent_process_id()) {
    return std::nullopt;
  }
  os::unset_env(kAssignmentVariable);
  os::restore_program_name();
  return Assignment{std::make_shared<Job>(Job::Inherited{descriptor}), rank};
}

}  // namespace lockstep::detail
