#pragma once

// How a job's end is recorded and told, the same by a supervisor and by launched ranks.

#include <chrono>
#include <string>

#include <lockstep/core/os/signals.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// How long the survivors of a failure get to unwind and flush their files.
inline constexpr std::chrono::seconds kFailureGrace{1};

/// As a shell gives it.
int exit_code_of(const os::Ending& ending);
/// Records that a rank's process is gone.
void record_exit(JobStore& job, int rank, const os::Ending& ending);

/// Writes "program: text" to stderr.
void report(const std::string& text);
/// Says which rank failed first and why, and what that did to the others.
void report_failure(const JobStore& job);
/// Says that a signal has ended the job, and returns the exit code.
int report_stop(int signal);

}  // namespace lockstep::detail
