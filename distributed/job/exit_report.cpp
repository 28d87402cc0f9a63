#include <cstdio>

#include <lockstep/core/exception_text.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/job/exit_report.hpp>

namespace lockstep::detail {
namespace {

std::string without_digits(std::string text) {
  std::erase_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
  return text;
}

}  // namespace

int exit_code_of(const os::ExitStatus& status) {
  constexpr int kSignalExitBase = 128;
  return status.signal != 0 ? kSignalExitBase + status.signal : status.exit_code;
}

void record_exit(JobStore& job, int rank, const os::ExitStatus& status) {
  if (status.signal != 0) {
    job.mark_failed(rank, "died of " + os::signal_name(status.signal));
  } else if (status.exit_code != 0) {
    job.mark_failed(rank, message("exited with code {}", status.exit_code));
  } else if (job.state(rank) == JobStore::State::Starting) {
    job.mark_failed(rank,
                    "exited before dist::run; the code before that call runs again in every rank");
  } else {
    job.mark_finished(rank);
  }
}

void record_error(JobStore& job, int rank, const std::exception_ptr& error) {
  std::array<char, JobStore::kMaxFailureBytes> text{};
  std::snprintf(text.data(), text.size(), "%s%s", kThrew, text_of(error));
  job.mark_failed(rank, text.data());
}

void report(const std::string& text) {
  const os::WriteSignalGuard guard;
  std::fflush(stdout);
  std::fputs(message("{}: {}\n", os::program_name(), text).c_str(), stderr);
}

void report_failure(const JobStore& job) {
  std::map<std::string, std::vector<int>> ranks_by_failure;
  std::vector<int> stopped;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (job.state(rank) == JobStore::State::Failed)
      ranks_by_failure[job.failure(rank)].push_back(rank);
    if (job.state(rank) == JobStore::State::Stopped) stopped.push_back(rank);
  }
  // Print the first failure last, because that is the line that a user reads.
  const std::string cause = job.failure(*job.first_failed());
  for (const auto& [failure, ranks] : ranks_by_failure) {
    // Do not repeat the cause with other numbers, as when each rank lacks a different amount of
    // memory.
    if (without_digits(failure) != without_digits(cause))
      report(message("later, {} {}", list_ranks(ranks), failure));
  }
  const std::string consequence =
      stopped.empty() ? "" : message("{} stopped because ", list_ranks(stopped));
  report(message("{}{} {}", consequence, list_ranks(ranks_by_failure[cause]), cause));
}

int report_stop(int signal) {
  report("stopped by " + os::signal_name(signal));
  return exit_code_of({.signal = signal});
}

}  // namespace lockstep::detail
