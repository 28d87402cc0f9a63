#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include <lockstep/core/os/handover.hpp>
#include <lockstep/distributed/job.hpp>
#include <lockstep/distributed/launch/launcher.hpp>

namespace lockstep::detail {

/// How a launcher's tasks on one host come to share a Job: the first to arrive makes it, and hands
/// its memory to the others.
class Meeting {
 public:
  /// Finds the job or makes it, and takes this rank's seat.
  Meeting(const Launch& launch, std::chrono::milliseconds timeout);

  const std::shared_ptr<Job>& job() const { return job_; }

  /// Returns the allotments of this host's ranks once all have come, or nothing if a rank fails
  /// first. The timeout is the Watcher's to keep.
  std::vector<Job::Allotment> wait_for_all();

 private:
  int local_size_;
  std::shared_ptr<Job> job_;
  std::unique_ptr<os::Handover> handover_;
};

}  // namespace lockstep::detail
