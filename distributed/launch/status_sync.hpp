#pragma once

#include <map>
#include <memory>

#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/job/status_link.hpp>

namespace lockstep::detail {

/// Keeps the hosts' copies of the JobStore equal. The first rank of each host has one. It tells
/// rank 0 of every change among its host's ranks, and rank 0 tells the other hosts.
class StatusSync {
 public:
  /// `hosts` has the first rank on each rank's host.
  StatusSync(std::unique_ptr<StatusLink> link, std::vector<int> hosts, JobStore& job, int rank);

  /// Records the statuses that have arrived and the hosts that are lost, and sends the statuses
  /// that have changed. It does not wait.
  void exchange();
  /// Call it once every rank is done. Returns true once the other hosts need nothing more.
  bool finish();

 private:
  /// Returns the peer from which this rank learns about `rank`, or its own number.
  int source_of(int rank) const;
  std::string encode_status(int rank) const;
  void send_if_changed(int rank);
  void record(const std::string& status);
  void record_loss(const StatusLink::Event& loss);

  std::unique_ptr<StatusLink> link_;
  std::vector<int> hosts_;
  JobStore& job_;
  int rank_;
  std::vector<int> peers_;
  std::map<int, std::string> last_sent_;
};

}  // namespace lockstep::detail
