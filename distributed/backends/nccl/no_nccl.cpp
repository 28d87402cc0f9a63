#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/nccl/nccl_transport.hpp>

namespace lockstep::detail::nccl {

std::unique_ptr<Transport> connect(ControlChannel& control, Device /*device*/,
                                   const std::string& /*advice*/) {
  fail(
      "[ProcessGroup] {} GPUs need NCCL, and Lockstep was built without it; install NCCL or set "
      "NCCL_ROOT, and build again",
      control.members.size());
}

}  // namespace lockstep::detail::nccl
