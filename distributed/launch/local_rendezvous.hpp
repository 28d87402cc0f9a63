#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include <lockstep/core/os/fd_server.hpp>
#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/launch/launcher.hpp>

namespace lockstep::detail {

/// Gives a launcher's tasks on one host the same JobStore. The first task to arrive creates it, and
/// passes the file descriptor of its memory to the others.
class LocalRendezvous {
 public:
  /// Finds or creates the JobStore, and claims this rank's slot. Throws if the slot is taken, if
  /// the store's size differs, or if the first task does not answer within `timeout`.
  LocalRendezvous(const LaunchInfo& launch, bool on_gpus, std::chrono::milliseconds timeout);

  const std::shared_ptr<JobStore>& job() const { return job_; }

  /// Waits for all ranks on this host, and returns their resources. Returns nothing if a rank fails
  /// first. It has no timeout of its own, because the JobMonitor fails the rank when that passes.
  std::vector<JobStore::RankResources> wait_for_all();

 private:
  int local_size_;
  std::shared_ptr<JobStore> job_;
  std::unique_ptr<os::FdServer> fd_server_;
};

}  // namespace lockstep::detail
