#pragma once

// NCCL allows one call at a time on a GPU, and needs the calls in the same order on all ranks. The
// collectives of a rank's own thread have such an order, but background sends and receives do not.
// So each process has a launch lock, and an NCCL call is made only when every rank that takes part
// holds its lock for that call.

#include <mutex>

#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail::nccl {

using LaunchLock = std::unique_lock<std::mutex>;

/// Returns once all ranks of the operation hold their locks for it. Those are the whole group for a
/// collective, and two ranks for a send or receive. They must already have agreed on `desc`.
LaunchLock acquire_launch_lock(ControlChannel& control, const CollectiveDesc& desc);

}  // namespace lockstep::detail::nccl
