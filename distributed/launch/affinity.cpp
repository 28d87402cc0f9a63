#include <algorithm>
#include <map>
#include <set>

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/distributed/launch/affinity.hpp>

namespace lockstep::detail {
namespace {

bool slurm_binds_gpus() {
  return std::ranges::any_of(
      std::array{"SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND"},
      [](const char* name) { return !os::get_env(name).value_or("none").ends_with("none"); });
}

std::span<const std::uint64_t> gpus_of(const JobStore::RankResources& rank) {
  return std::span(rank.gpus).first(rank.visible_gpus);
}

[[noreturn]] void refuse_sharing(std::uint64_t gpu, std::span<const JobStore::RankResources> all) {
  int ranks = 0;
  std::set<std::uint64_t> visible;
  for (const JobStore::RankResources& rank : all) {
    if (std::ranges::count(gpus_of(rank), gpu) == 0) continue;
    ++ranks;
    visible.insert(gpus_of(rank).begin(), gpus_of(rank).end());
  }
  fail(
      "[dist::run] {} ranks on this host need a GPU each, but CUDA sees {}; start fewer, or ask "
      "for the cpu, or {}",
      ranks, visible.size(), kHowToShare);
}

}  // namespace

JobStore::RankResources own_resources(int local_rank, bool on_gpus) {
  JobStore::RankResources own{local_rank, {}, on_gpus ? cuda_device_count() : 0, {}};
  for (const int core : os::allowed_cores()) own.cores.set(core % own.cores.size());
  for (int gpu = 0; gpu < own.visible_gpus; ++gpu)
    own.gpus.at(gpu) = std::hash<std::string>()(gpu_uuid(gpu));
  return own;
}

int cores_for(const JobStore::RankResources& own, std::span<const JobStore::RankResources> all,
              std::optional<int> quota) {
  double share = 1e-6;  // The small start keeps 1/3 + 1/3 + 1/3 from rounding down to 0.
  for (std::size_t core = 0; core < own.cores.size(); ++core) {
    if (!own.cores[core]) continue;
    share += 1.0 / std::ranges::count_if(all, [&](const auto& rank) { return rank.cores[core]; });
  }
  const auto cores = static_cast<int>(share);
  return quota ? std::min(cores, *quota / static_cast<int>(all.size())) : cores;
}

// Every rank works out the same assignment. The ranks with the fewest GPUs to choose from go first,
// and each takes the first of its GPUs that has the fewest users.
GpuChoice gpu_for(const JobStore::RankResources& own,
                  std::span<const JobStore::RankResources> all) {
  std::vector<JobStore::RankResources> in_order(all.begin(), all.end());
  std::ranges::sort(in_order, {},
                    [](const auto& rank) { return std::pair(rank.visible_gpus, rank.local_rank); });
  GpuChoice choice;
  std::map<std::uint64_t, int> users;
  for (const JobStore::RankResources& rank : in_order) {
    const std::span<const std::uint64_t> gpus = gpus_of(rank);
    if (gpus.empty()) continue;
    const auto gpu =
        std::ranges::min_element(gpus, {}, [&](std::uint64_t id) { return users[id]; });
    if (rank.local_rank == own.local_rank) choice.index = static_cast<int>(gpu - gpus.begin());
    if (++users[*gpu] == 1) continue;
    if (!may_share_gpus()) refuse_sharing(*gpu, all);
    choice.is_shared = true;
  }
  return choice;
}

std::string advice_on_hidden_gpus(int local_size) {
  if (local_size == 1 || !slurm_binds_gpus()) return "";
  return "Slurm has bound a GPU to each task, which can hide the other GPUs of the host from NCCL; "
         "use --gpus-per-node in place of --gpus-per-task, or add --tres-bind=gres/gpu:none";
}

bool may_share_gpus() {
  const std::string value = os::get_env("LOCKSTEP_SHARE_GPU").value_or("0");
  if (value != "0" && value != "1") fail("[LOCKSTEP_SHARE_GPU] {} is not 0 or 1", quote(value));
  return value == "1";
}

// NCCL refuses two ranks that have the same host and the same GPU. So each rank claims to be a
// separate host, and NCCL connects them as it would over a network.
std::string share_gpu(int rank, bool on_one_host) {
  os::set_env("NCCL_HOSTID", message("lockstep-{}", rank));
  os::set_env_default("NCCL_NET", "Socket");
  if (on_one_host) os::set_env_default("NCCL_SOCKET_IFNAME", "lo");
  // Otherwise NCCL would look for NVLink between those hosts.
  os::set_env_default("NCCL_MNNVL_ENABLE", "0");
  // Otherwise NCCL's monitor would listen on the same port in every rank.
  os::set_env_default("NCCL_RAS_ENABLE", "0");
  return "Ranks that share a GPU talk over sockets, so they need /dev/shm, and an IPv4 address on "
         "the interface in NCCL_SOCKET_IFNAME (for loopback: ip link set lo up)";
}

}  // namespace lockstep::detail
