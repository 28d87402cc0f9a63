#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/core/os/tcp.hpp>
#include <lockstep/distributed/rendezvous/meeting_point.hpp>

namespace lockstep::detail::rendezvous {
namespace {

std::uint64_t hash_of(const std::string& text) {
  std::uint64_t hash = 0;
  for (const char letter : text) hash = mix(hash, letter);
  return hash;
}

/// Slurm gives a job no port, so a few are derived from its name. They lie below the range that
/// Linux uses for outgoing connections.
std::vector<int> ports_for(const std::string& job_name) {
  constexpr int kFirstPort = 20000;
  constexpr int kPorts = 9000;
  std::vector<int> ports(4);
  for (int i = 0; i < std::ssize(ports); ++i)
    ports[i] = kFirstPort + static_cast<int>(mix(hash_of(job_name), i) % kPorts);
  return ports;
}

}  // namespace

std::string first_of_node_list(const std::string& list) {
  std::string name;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      name += list[at];
      continue;
    }
    name += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return name;
}

MeetingPoint::MeetingPoint(const LaunchInfo& launch)
    : host(os::get_env("MASTER_ADDR").value_or("")),
      has_agent_store(launch.kind == LaunchInfo::Kind::Torchrun &&
                      os::get_env("TORCHELASTIC_USE_AGENT_STORE") == "True"),
      job_name(os::get_env("TORCHELASTIC_RUN_ID").value_or("")) {
  if (launch.kind == LaunchInfo::Kind::Slurm) {
    job_name = message("{}.{}", os::get_env("SLURM_JOB_ID").value_or(""),
                       os::get_env("SLURM_STEP_ID").value_or(""));
    ports = ports_for(job_name);
    if (host.empty()) host = first_of_node_list(os::get_env("SLURM_STEP_NODELIST").value_or(""));
  }
  job_name = os::get_env("LOCKSTEP_JOB_NAME").value_or(job_name);
  // torchrun's default name is "none".
  if (job_name.empty() || job_name == "none") command = std::to_string(hash_of(os::command_line()));
  if (const std::optional<int> port = os::get_env_count("MASTER_PORT", 65535)) ports = {*port};
  if (host.empty() || ports.empty()) {
    fail(
        "[{}] a job on several hosts needs MASTER_ADDR, the address of rank 0's host, and "
        "MASTER_PORT, a free port there; {} is not set; the variables are {}",
        launch.op, host.empty() ? "MASTER_ADDR" : "MASTER_PORT", launch.variables);
  }
}

std::optional<std::string> MeetingPoint::find_address() const {
  std::optional<std::string> address = os::resolve(host);
  if (!address || !os::is_loopback(*address) || os::is_loopback(host)) return address;
  // No other host can reach that address. Debian gives it to a host's own name, and Kubeflow may
  // tell rank 0 "localhost". Take the address of the default route, which alone leads to 192.0.2.1.
  return os::own_address_towards("192.0.2.1").value_or(*address);
}

MeetingPoint::Interface MeetingPoint::wait_for_interface(StartupWait& wait) const {
  while (true) {
    const std::optional<std::string> address = find_address();
    const auto own =
        !address || os::is_loopback(*address) ? address : os::own_address_towards(*address);
    if (const auto name = own ? os::interface_of(*own) : std::nullopt) return {*name, *own};
    wait.pause(address ? message("a route to rank 0's host {}", quote(host))
                       : message("the name of rank 0's host, {}, to become known", quote(host)));
  }
}

}  // namespace lockstep::detail::rendezvous
