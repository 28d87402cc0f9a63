#pragma once

// Brings together the ranks of a job on several hosts, without MPI. protocol.hpp has the messages.

#include <chrono>

#include <lockstep/core/os/tcp.hpp>
#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/launch_info.hpp>
#include <lockstep/distributed/job/status_link.hpp>

namespace lockstep::detail::rendezvous {

struct Meeting {
  /// The launch, completed with this rank's place on its host.
  LaunchInfo launch;
  /// It is null if all ranks have turned out to be on one host.
  std::shared_ptr<net::Network> network;
  /// The connections of the rendezvous that stay open. Only the first rank of a host has any.
  std::unique_ptr<StatusLink> status_link;
  /// On rank 0, it keeps another job from taking the port, which a restart would need again.
  std::shared_ptr<os::TcpListener> port = {};
};

/// Waits for all ranks, and connects to them. Rank 0 listens only until they have come. Throws if
/// the job has no key or no address, or if they do not come within `timeout`.
Meeting meet(const LaunchInfo& launch, std::chrono::milliseconds timeout);

}  // namespace lockstep::detail::rendezvous
