#pragma once

#include <memory>
#include <optional>

#include <lockstep/distributed/job.hpp>

namespace lockstep::detail {

/// Starts a copy of this program for each of the job's ranks and waits for them. If one fails, or
/// this process is told to stop, ends them all and says why. Returns the exit code.
int supervise(Job& job);

struct Assignment {
  std::shared_ptr<Job> job;
  int rank;
};

/// In a process that `supervise` started: its job and rank. Programs that it starts get none.
std::optional<Assignment> take_assignment();

}  // namespace lockstep::detail
