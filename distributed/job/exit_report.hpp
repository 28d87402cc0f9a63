#pragma once

// Records and reports how a job ended. The supervisor and the ranks under a launcher both use it.

#include <chrono>
#include <exception>
#include <string>

#include <lockstep/core/os/signals.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// After a rank fails, the other ranks get this long to unwind and flush their files.
inline constexpr std::chrono::seconds kFailureGrace{1};

/// The failure of a rank that has thrown is this text, followed by the exception's.
inline constexpr const char* kThrew = "failed: ";
/// C++ does not show an exception to a destructor, so under `dist::init` all have this text.
inline constexpr const char* kUnseenException = "an exception has left the scope of its dist::Job";
/// The failure of a rank that is gone, as far as a process can tell that is not its parent.
inline constexpr const char* kKilled = "was killed, or ended without a word";

/// Returns the exit code as a shell would report it: 128 plus the signal's number, if there was
/// one.
int exit_code_of(const os::ExitStatus& status);
/// Records in `job` how a rank's process ended.
void record_exit(JobStore& job, int rank, const os::ExitStatus& status);
/// Records in `job` that a rank has thrown `error`. It works even if no memory is left.
void record_error(JobStore& job, int rank, const std::exception_ptr& error);

/// Writes "program: text" to stderr. A closed pipe there does not end the process.
void report(const std::string& text);
/// Prints which rank failed first and why, and what happened to the other ranks.
void report_failure(const JobStore& job);
/// Prints that a signal has stopped the job, and returns the exit code.
int report_stop(int signal);

}  // namespace lockstep::detail
