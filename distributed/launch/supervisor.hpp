#pragma once

#include <memory>
#include <optional>

#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/launch/settings.hpp>

namespace lockstep::detail {

/// How the processes that a supervisor has started have ended.
struct Supervised {
  int exit_code;
  std::shared_ptr<JobStore> job;  ///< That of the last attempt.
};

/// Starts a copy of this program for each of the job's ranks, and waits for them. If a rank fails
/// or this process is told to stop, it ends all ranks and reports why. After a failure, it starts
/// them again if the settings allow that.
Supervised supervise(const Settings& settings);

struct Assignment {
  /// The `rank` of a child of `supervise_task`. It takes its real rank from the launcher.
  static constexpr int kLaunchersTask = -1;

  std::shared_ptr<JobStore> job;
  int rank;
};

/// Returns the NAME=value that gives a child process its assignment.
std::string assignment_variable(const JobStore& job, int rank);

/// Returns this process's job and rank if a supervisor started it, and otherwise nothing. Child
/// processes do not inherit the assignment.
std::optional<Assignment> take_assignment();

}  // namespace lockstep::detail
