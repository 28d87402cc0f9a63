#pragma once

#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::shm {

/// Returns the control channel of the whole job's group, over shared memory. All ranks must be on
/// this host.
std::unique_ptr<ControlChannel> connect(const Waiter& waiter);

}  // namespace lockstep::detail::shm
