#pragma once

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/status_link.hpp>

namespace lockstep::detail::net {

/// Returns a StatusLink over `network`, for a job that has no connections from a rendezvous. MPI
/// does not tell when a peer is lost, so each end sends heartbeats, and counts the other as silent
/// when those have stopped for `TcpStream::kSilenceLimit`.
std::unique_ptr<StatusLink> make_heartbeat_link(std::shared_ptr<Network> network, int rank);

}  // namespace lockstep::detail::net
