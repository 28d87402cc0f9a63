#pragma once

#include <memory>
#include <optional>

#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Starts a copy of this program for each of the job's ranks and waits for them. If one fails, or
/// this process is told to stop, ends them all and says why. Returns the exit code.
int supervise(JobStore& job);

struct Assignment {
  std::shared_ptr<JobStore> job;
  int rank;
};

/// In a process that `supervise` started: its job and rank. Programs that it starts get none.
std::optional<Assignment> take_assignment();

}  // namespace lockstep::detail
