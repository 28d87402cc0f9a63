#pragma once

#include <optional>

#include <lockstep/distributed/job/launch_info.hpp>

namespace lockstep::detail {

/// Returns this process's place in a launcher's job. Returns nothing if no launcher started it, if
/// it is the job's only task, or if it is a child process of a task. Throws if the launcher's
/// variables are incomplete or contradict each other. `op` names the caller in errors.
std::optional<LaunchInfo> find_launch(const char* op = "dist::run");

/// Sets the environment variables that GPU ranks need before CUDA starts. In a launcher's task,
/// this has already been done before `main`.
void prepare_gpu_ranks();

}  // namespace lockstep::detail
