#pragma once

#include <memory>
#include <tuple>

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Keeps the hosts' copies of a Job alike: each rank tells those on other hosts of its changes.
class StatusSync {
 public:
  StatusSync(std::shared_ptr<net::Network> network, JobStore& job, int rank);

  /// Tells of this rank if there is something new, and records what has come. Does not wait.
  void exchange();
  /// For a rank on this host that can no longer speak for itself.
  void send_status(int rank);
  /// Whether all ranks on other hosts have said their last, and ours is on its way.
  bool is_complete() const { return sending_.empty() && unfinished_remote_ranks_ <= 0; }

 private:
  void record(const Array& bytes);

  std::shared_ptr<net::Network> network_;
  JobStore& job_;
  int rank_;
  int unfinished_remote_ranks_ = 0;
  std::tuple<JobStore::State, int, bool> last_sent_{JobStore::State::Running, 0, false};
  std::vector<std::unique_ptr<net::Messages>> sending_;
  std::unique_ptr<net::Messages> receiving_;
  Array inbox_;
};

}  // namespace lockstep::detail
