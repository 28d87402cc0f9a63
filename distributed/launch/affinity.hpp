#pragma once

// How the ranks that a launcher has put on one host share its cores and GPUs.

#include <optional>
#include <span>

#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// This process's.
JobStore::RankResources own_resources(int local_rank);

/// The cores that fall to `own`, one of the host's `all`: ranks that may run on a core share it
/// equally, as all do the cgroup's quota. 0 if that is less than one.
int cores_for(const JobStore::RankResources& own, std::span<const JobStore::RankResources> all,
              std::optional<int> quota);

struct GpuChoice {
  int index = 0;           ///< Among the visible GPUs.
  bool is_shared = false;  ///< There are more ranks than GPUs.
};
/// Throws if two ranks would have to share a GPU, and LOCKSTEP_SHARE_GPU does not allow it.
GpuChoice gpu_for(const JobStore::RankResources& own, std::span<const JobStore::RankResources> all,
                  int visible);

/// If Slurm may have hidden the GPUs of this host's ranks from each other: what to do about it.
std::string advice_on_hidden_gpus(int local_size);

}  // namespace lockstep::detail
