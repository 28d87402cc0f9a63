#pragma once

#include <chrono>
#include <ctime>
#include <vector>

#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Finds ranks that wait for each other in a circle, as in two different groups, where no
/// fingerprints meet. While it lives, the other ranks can see whom this rank's thread waits for.
///
/// A helper thread that has yet to get to a queued `_async` call could still break a circle. So a
/// rank counts only once its whole process has been idle for a while.
class DeadlockWatch {
 public:
  DeadlockWatch(const JobStore& job, int rank, const CollectiveDesc& desc);
  DeadlockWatch(const DeadlockWatch&) = delete;
  DeadlockWatch& operator=(const DeadlockWatch&) = delete;
  ~DeadlockWatch();

  /// Call it often. Throws a CollectiveError if this rank is part of a circle.
  void check(const std::vector<int>& missing);

  /// For a thread that is busy without using the CPU.
  static void record_activity(const JobStore& job, int rank) { job.slot(rank).stall.since = 0; }

 private:
  void publish(const std::vector<int>& missing);

  const JobStore& job_;
  int rank_;
  JobStore::Stall& stall_;
  std::clock_t cpu_time_at_since_ = 0;
};

}  // namespace lockstep::detail
