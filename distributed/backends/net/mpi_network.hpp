#pragma once

// mpi_network.cpp defines these functions, or no_mpi.cpp in a build without MPI.

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/launch_info.hpp>

namespace lockstep::detail::net {

bool has_mpi();
/// Throws unless this build has an MPI that works with the launcher.
void require_mpi(const LaunchInfo& launch);
/// Connects to the other ranks. Every rank must call it, with the lowest rank on its host.
std::shared_ptr<Network> start_mpi(const LaunchInfo& launch, int host);

}  // namespace lockstep::detail::net
