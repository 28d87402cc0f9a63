#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/net/network.hpp>

namespace lockstep::detail::net {

void require_support(const LaunchInfo& launch) {
  fail(
      "[{}] a job on several hosts, or with LOCKSTEP_BACKEND=mpi, needs MPI, and Lockstep "
      "was built without it; install MPI and build again; the variables are {}",
      launch.op, launch.variables);
}

std::shared_ptr<Network> start(const LaunchInfo& launch) {
  require_support(launch);
  return nullptr;
}

}  // namespace lockstep::detail::net
