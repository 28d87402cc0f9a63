#pragma once

#include <memory>
#include <tuple>

#include <lockstep/distributed/backends/net/network.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Keeps the hosts' copies of the JobStore equal. Each rank sends every change of its status to the
/// ranks on other hosts.
class StatusSync {
 public:
  StatusSync(std::shared_ptr<net::Network> network, JobStore& job, int rank);

  /// Sends this rank's status if it has changed, and records the statuses that have arrived. It
  /// does not wait.
  void exchange();
  /// Sends the status of `rank` to the other hosts. The monitor calls it for a local rank that has
  /// died.
  void send_status(int rank);
  /// Returns true once every remote rank's final status has arrived and all our sends are done.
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
