#pragma once

#include <lockstep/distributed/mpi/network.hpp>
#include <lockstep/distributed/shm/waiter.hpp>
#include <lockstep/distributed/transport.hpp>

namespace lockstep::detail::mpi {

/// The back end for CPU ranks on several hosts: the group of all the job's ranks.
std::unique_ptr<HostTransport> connect(std::shared_ptr<Network> network, const shm::Waiter& waiter);

}  // namespace lockstep::detail::mpi
