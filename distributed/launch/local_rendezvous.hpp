#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include <lockstep/core/os/fd_server.hpp>
#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/launch/launcher.hpp>

namespace lockstep::detail {

/// How a launcher's tasks on one host come to share a Job: the first to arrive makes it, and hands
/// its memory to the others.
class LocalRendezvous {
 public:
  /// Finds the job or makes it, and takes this rank's seat.
  LocalRendezvous(const LaunchInfo& launch, std::chrono::milliseconds timeout);

  const std::shared_ptr<JobStore>& job() const { return job_; }

  /// Returns the allotments of this host's ranks once all have come, or nothing if a rank fails
  /// first. The timeout is the Watcher's to keep.
  std::vector<JobStore::RankResources> wait_for_all();

 private:
  int local_size_;
  std::shared_ptr<JobStore> job_;
  std::unique_ptr<os::FdServer> fd_server_;
};

}  // namespace lockstep::detail
