#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/distributed/launch/gpu_sharing.hpp>

namespace lockstep::detail {

bool may_share_gpus() {
  const std::string value = os::get_env("LOCKSTEP_SHARE_GPU").value_or("0");
  if (value != "0" && value != "1") fail("[LOCKSTEP_SHARE_GPU] {} is not 0 or 1", quote(value));
  return value == "1";
}

// NCCL refuses two ranks that have both the same host and the same GPU. So each rank claims to be a
// host of its own, and NCCL then connects them as it would over a network.
std::string share_gpu(int rank, bool on_one_host) {
  os::set_env("NCCL_HOSTID", message("lockstep-{}", rank));
  os::suggest_env("NCCL_NET", "Socket");
  if (on_one_host) os::suggest_env("NCCL_SOCKET_IFNAME", "lo");
  os::suggest_env("NCCL_MNNVL_ENABLE", "0");  // Or it would look for NVLink between those hosts.
  os::suggest_env("NCCL_RAS_ENABLE", "0");    // Its monitor would listen on one port in all ranks.
  return "Ranks that share a GPU talk over sockets, so they need /dev/shm, and an IPv4 address on "
         "the interface in NCCL_SOCKET_IFNAME (for loopback: ip link set lo up)";
}

}  // namespace lockstep::detail
