#pragma once

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::net {

/// Returns the control channel of the whole job's group, over `network`. The ranks may be on
/// several hosts.
std::unique_ptr<ControlChannel> connect(const std::shared_ptr<Network>& network, Waiter waiter);

}  // namespace lockstep::detail::net
