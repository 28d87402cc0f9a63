#pragma once

// Restarts under a launcher. The process that the launcher has started runs its rank in a child
// process. A failure ends the ranks on all hosts, each task starts its child again, and the new
// ranks meet as the old ones did.

#include <lockstep/distributed/launch/supervisor.hpp>

namespace lockstep::detail {

/// Returns true if this task is to supervise its rank. If torchrun restarts the ranks, it is left
/// to do so, because only torchrun can change their number when a host has left.
inline bool needs_task_supervisor(const Settings& settings, const LaunchInfo& launch) {
  return settings.max_restarts > 0 && !launch.may_be_restarted;
}

/// Runs this task's rank as a child process, until it needs no further restart.
Supervised supervise_task(const Settings& settings, const LaunchInfo& launch);

/// The child calls this when its job has been cut short. It copies the cause into `outcome`, which
/// is a store of one rank that it shares with `supervise_task`.
void tell_task_supervisor(const JobStore& job, bool has_reported, JobStore& outcome);

}  // namespace lockstep::detail
