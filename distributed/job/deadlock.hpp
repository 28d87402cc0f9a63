#pragma once

#include <ctime>
#include <vector>

#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Detects a cycle of ranks that wait for each other. The agreement check cannot see such a
/// deadlock if the ranks wait in different groups, or in sends. While this object lives, the other
/// ranks can see whom this rank is waiting for.
///
/// A helper thread could still break the cycle by running a queued `_async` operation. So a rank
/// counts as stuck only once its whole process has been idle for a while.
class DeadlockWatch : NonCopyable {
 public:
  DeadlockWatch(const JobStore& job, int rank, const CollectiveDesc& desc);
  ~DeadlockWatch();

  /// Throws a CollectiveError if this rank is part of a cycle. `missing` lists the ranks that it
  /// waits for. Call it regularly during the wait.
  void check(const std::vector<int>& missing);

  /// Marks the rank as not idle. It is for a thread that makes progress without using the CPU, such
  /// as one that waits for a GPU.
  static void record_activity(const JobStore& job, int rank) { job.slot(rank).stall.since = 0; }

 private:
  void publish(const std::vector<int>& missing);

  const JobStore& job_;
  int rank_;
  JobStore::Stall& stall_;
  std::clock_t cpu_time_at_since_ = 0;
};

}  // namespace lockstep::detail
