#pragma once

#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::shm {

/// The back end for CPU ranks on one host: the group of all the job's ranks.
std::unique_ptr<ControlChannel> connect(const Waiter& waiter);

}  // namespace lockstep::detail::shm
