#pragma once

#include <lockstep/distributed/job/status_link.hpp>
#include <lockstep/distributed/rendezvous/server.hpp>

namespace lockstep::detail::rendezvous {

/// Returns a StatusLink over connections that the rendezvous has left open. It needs no heartbeats.
/// The kernel closes the connections of a process that dies, and probes those that are idle.
std::unique_ptr<StatusLink> make_tcp_status_link(Connections connections, const Roster& roster);

}  // namespace lockstep::detail::rendezvous
