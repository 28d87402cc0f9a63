#pragma once

// Divides a host's cores and GPUs among the ranks that run on it.

#include <optional>
#include <span>

#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Returns the cores and GPUs that this process may use.
JobStore::RankResources own_resources(int local_rank, bool on_gpus);

/// Returns the number of whole cores for the rank `own`, which may be 0. `all` are the ranks on
/// this host. Each core is shared equally by the ranks that may run on it, and the cgroup's `quota`
/// by all.
int cores_for(const JobStore::RankResources& own, std::span<const JobStore::RankResources> all,
              std::optional<int> quota);

struct GpuChoice {
  int index = 0;           ///< The GPU's index among the visible GPUs.
  bool is_shared = false;  ///< True if there are more ranks than GPUs.
};
/// Chooses one of its visible GPUs for the rank `own`. GPUs are compared by their UUIDs, because a
/// launcher may show each task other GPUs under the same numbers. Throws if two ranks would have to
/// share a GPU, unless LOCKSTEP_SHARE_GPU allows that.
GpuChoice gpu_for(const JobStore::RankResources& own, std::span<const JobStore::RankResources> all);

/// Returns advice for an NCCL error if Slurm may have hidden the GPUs of this host's ranks from
/// each other. Otherwise it returns an empty string.
std::string advice_on_hidden_gpus(int local_size);

/// Returns true if LOCKSTEP_SHARE_GPU is 1, which lets several ranks use one GPU. Throws if it is
/// set to anything but 0 or 1.
bool may_share_gpus();

/// The advice that ends the error for more ranks than GPUs.
inline constexpr const char* kHowToShare = "set LOCKSTEP_SHARE_GPU=1 to let ranks share a GPU";

/// Makes NCCL accept this rank beside others on the same GPU. Call it before the first NCCL call.
/// Returns advice to show if NCCL still fails.
std::string share_gpu(int rank, bool on_one_host);

}  // namespace lockstep::detail
