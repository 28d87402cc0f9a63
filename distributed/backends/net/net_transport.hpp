#pragma once

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::net {

/// The back end for CPU ranks on several hosts: the group of all the job's ranks.
std::unique_ptr<ControlChannel> connect(std::shared_ptr<Network> network, const Waiter& waiter);

}  // namespace lockstep::detail::net
