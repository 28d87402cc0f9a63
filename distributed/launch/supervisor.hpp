#pragma once

#include <memory>
#include <optional>

#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Starts a copy of this program for each of the job's ranks, waits for them, and returns the exit
/// code. If a rank fails or this process is told to stop, it ends all ranks and reports why.
int supervise(JobStore& job);

struct Assignment {
  std::shared_ptr<JobStore> job;
  int rank;
};

/// Returns this process's job and rank if `supervise` started it, and otherwise nothing. Child
/// processes do not inherit the assignment.
std::optional<Assignment> take_assignment();

}  // namespace lockstep::detail
