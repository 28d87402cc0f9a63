#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/net/mpi_network.hpp>

namespace lockstep::detail::net {

bool has_mpi() { return false; }

void require_mpi(const LaunchInfo& launch) {
  fail(
      "[{}] this job needs MPI, and Lockstep was built without it; install MPI and build again, or "
      "set LOCKSTEP_BACKEND=ucx, MASTER_ADDR and MASTER_PORT; the variables are {}",
      launch.op, launch.variables);
}

std::shared_ptr<Network> start_mpi(const LaunchInfo& launch, int /*host*/) {
  require_mpi(launch);
  return nullptr;
}

}  // namespace lockstep::detail::net
