#pragma once

#include <optional>

#include <lockstep/distributed/job/launch_info.hpp>

namespace lockstep::detail {

/// Nothing if no launcher started this process, or only this one. Throws if the variables are
/// incomplete or contradict each other. Programs that this process starts will find nothing.
std::optional<LaunchInfo> find_launch();

/// Sets the variables that ranks on GPUs need before CUDA starts. In a launcher's task this has
/// been done before `main`.
void prepare_gpu_ranks();

}  // namespace lockstep::detail
