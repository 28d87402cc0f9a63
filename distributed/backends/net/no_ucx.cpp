#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/net/ucx_network.hpp>

namespace lockstep::detail::net {

std::shared_ptr<UcxNetwork> start_ucx(const char* op, const std::string& /*interface*/) {
  fail(
      "[{}] a job on several hosts needs UCX or MPI, and Lockstep was built without UCX; install "
      "libucx-dev and build again, or start the job with mpirun or srun --mpi=pmix",
      op);
}

}  // namespace lockstep::detail::net
