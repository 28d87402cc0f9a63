#pragma once

#include <exception>
#include <optional>

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/launch/affinity.hpp>
#include <lockstep/distributed/launch/rank_trace.hpp>
#include <lockstep/distributed/launch/settings.hpp>

namespace lockstep::detail {

struct RankContext;

/// One rank of a job, in a process or in a thread. Set its resources, and then call `start` and
/// `end` on the thread that it runs on.
class Rank : NonCopyable {
 public:
  Rank(std::shared_ptr<JobStore> job, int rank);

  void assign_gpu(GpuChoice choice, int local_size);
  /// Connects to the other ranks, and returns the group of the whole job.
  dist::ProcessGroup& start(const Settings& settings);
  /// Ends the rank, even if `start` has thrown. `error` is what the rank has thrown, or null.
  /// Returns that, or else any error of the ending itself, and records it in the job.
  std::exception_ptr end(std::exception_ptr error);

  const std::shared_ptr<JobStore> job;
  const int rank;
  int local_rank = rank;
  int cores = job->cores() / job->size();
  std::shared_ptr<net::Network> network;  ///< Null if the job uses shared memory.
  // RankContext describes these two.
  bool may_follow_lost_ranks = torchrun_restarts();
  std::string restarter;
  RankTrace trace;

 private:
  dist::ProcessGroup connect_world(const Settings& settings);

  int gpu_ = 0;
  std::string nccl_advice_;
  std::shared_ptr<RankContext> context_;
  std::optional<dist::ProcessGroup> world_;
  int threads_before_;
};

}  // namespace lockstep::detail
