#pragma once

#include <memory>
#include <tuple>

#include <lockstep/distributed/job.hpp>
#include <lockstep/distributed/mpi/network.hpp>

namespace lockstep::detail {

/// Keeps the hosts' copies of a Job alike: each rank tells those on other hosts of its changes.
class News {
 public:
  News(std::shared_ptr<mpi::Network> network, Job& job, int rank);

  /// Tells of this rank if there is something new, and records what has come. Does not wait.
  void exchange();
  /// For a rank on this host that can no longer speak for itself.
  void tell_of(int rank);
  /// Whether all ranks on other hosts have said their last, and ours is on its way.
  bool is_complete() const { return sending_.empty() && awaited_ <= 0; }

 private:
  void record(const Array& bytes);

  std::shared_ptr<mpi::Network> network_;
  Job& job_;
  int rank_;
  int awaited_ = 0;
  std::tuple<Job::State, int, bool> told_{Job::State::Running, 0, false};
  std::vector<std::unique_ptr<mpi::Messages>> sending_;
  std::unique_ptr<mpi::Messages> receiving_;
  Array inbox_;
};

}  // namespace lockstep::detail
