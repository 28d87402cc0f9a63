#pragma once

#include <optional>

#include <lockstep/distributed/job/launch_info.hpp>

namespace lockstep::detail {

/// Returns this process's place in a launcher's job. Returns nothing if no launcher started it, if
/// it is the job's only task, or if it is a child process of a task. Throws if the launcher's
/// variables are incomplete or contradict each other. `op` names the caller in errors.
std::optional<LaunchInfo> find_launch(const char* op = "dist::run");

/// Returns true if torchrun has started this process, and will start it again after a failure.
bool torchrun_restarts();

/// Throws if this process seems to be a task of a launcher whose variables Lockstep cannot read.
/// Each of its tasks would otherwise run as a job of its own, and all would write the same files.
void refuse_unknown_launcher(const char* op);

/// Makes this process the launcher's task in place of its parent, which supervises it.
void take_over_parents_task();

/// Sets the environment variables that GPU ranks need before CUDA starts. In a launcher's task,
/// this has already been done before `main`.
void prepare_gpu_ranks();

}  // namespace lockstep::detail
