#pragma once

// NCCL allows one call at a time on a GPU, and needs the calls in the same order on all ranks. The
// collectives of a rank's own thread have such an order. Sends and receives that run in the
// background do not. So a call is made only when every rank that takes part has given it the turn.

#include <mutex>

#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail::nccl {

using LaunchLock = std::unique_lock<std::mutex>;

/// Returns once the ranks of `call` all hold their turn for it: the whole group for a collective,
/// and the two ends for a send or a receive. They must have agreed on the call already.
LaunchLock acquire_launch_lock(ControlChannel& control, const CollectiveDesc& desc);

}  // namespace lockstep::detail::nccl
