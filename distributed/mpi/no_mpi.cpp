#include <lockstep/core/message.hpp>
#include <lockstep/distributed/mpi/network.hpp>

namespace lockstep::detail::mpi {

void require_support(const Launch& launch) {
  fail(
      "[dist::run] a job on several hosts, or with LOCKSTEP_BACKEND=mpi, needs MPI, and Lockstep "
      "was built without it; install MPI and build again; the variables are {}",
      launch.variables);
}

std::shared_ptr<Network> start(const Launch& launch) {
  require_support(launch);
  return nullptr;
}

}  // namespace lockstep::detail::mpi
