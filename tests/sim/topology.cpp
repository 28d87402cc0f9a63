#include "topology.hpp"

#include <array>
#include <cstdlib>
#include <numeric>
#include <sstream>

#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

namespace sim {
namespace {

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

/// Whether an interface is up and has an address, as NCCL's sockets require. Only IPv4 counts here.
bool has_network() {
  const std::string wanted = variable("NCCL_SOCKET_IFNAME", "");
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return false;
  bool found = false;
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    found = found ||
            (std::string(each->ifa_name).starts_with(wanted) && (each->ifa_flags & IFF_UP) != 0 &&
             each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET);
  }
  freeifaddrs(all);
  return found;
}

struct RankInfo {
  explicit RankInfo(const std::string& description) {
    std::istringstream(description) >> host >> gpu >> is_confined >> has_network;
  }

  std::string host;
  int gpu = 0;
  bool is_confined = false;
  bool has_network = false;
};

}  // namespace

std::vector<int> visible_gpus() {
  std::vector<int> allowed(std::stoi(variable("LOCKSTEP_SIM_GPUS", "8")));
  std::iota(allowed.begin(), allowed.end(), 0);
  // Imitate the cgroup that Slurm makes for a task. It leaves the process one GPU, as device 0.
  if (const char* only = std::getenv("LOCKSTEP_SIM_CGROUP_GPU")) allowed = {std::stoi(only)};

  const std::string listed = variable("CUDA_VISIBLE_DEVICES", "all");
  if (listed == "all") return allowed;
  std::vector<int> visible;
  std::istringstream list(listed);
  for (std::size_t index = 0; list >> index && index < allowed.size(); list.ignore())
    visible.push_back(allowed[index]);
  return visible;
}

std::string describe_rank(int device) {
  std::ostringstream line;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  line << variable("NCCL_HOSTID", host.data()) << ' ' << visible_gpus().at(device) << ' '
       << (std::getenv("LOCKSTEP_SIM_CGROUP_GPU") != nullptr) << ' ' << has_network();
  return line.str();
}

Obstacle find_obstacle(const std::vector<std::string>& ranks) {
  using enum Obstacle::Kind;
  Obstacle found;
  for (std::size_t a = 0; a < ranks.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      const RankInfo one(ranks[a]);
      const RankInfo other(ranks[b]);
      if (one.host != other.host) {
        if (!one.has_network || !other.has_network) return {NoNetwork, "no socket interface found"};
      } else if (one.gpu == other.gpu) {
        return {DuplicateGpu, "Duplicate GPU detected : rank " + std::to_string(b) + " and rank " +
                                  std::to_string(a) + " both on one CUDA device"};
      } else if (one.is_confined || other.is_confined) {
        found = {HiddenGpu, "Cuda failure 'invalid device ordinal'"};
      }
    }
  }
  return found;
}

}  // namespace sim
