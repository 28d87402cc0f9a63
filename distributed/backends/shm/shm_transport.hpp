#pragma once

#include <lockstep/distributed/backends/shm/group.hpp>

namespace lockstep::detail::shm {

/// Returns the control channel of the whole job's group, over shared memory. All ranks must be on
/// this host.
std::unique_ptr<ControlChannel> connect(const Waiter& waiter);
/// Returns the control channel of a group that consists of just these ranks.
std::unique_ptr<ControlChannel> connect(std::unique_ptr<Group> group);

}  // namespace lockstep::detail::shm
