#pragma once

#include <optional>

#include <lockstep/distributed/backends/net/leaders.hpp>
#include <lockstep/distributed/backends/shm/group.hpp>

namespace lockstep::detail::net {

/// Which of a group's ranks share a host. The hosts are numbered in the order of their leaders.
struct Placement {
  /// `job_hosts` has a number for each rank of the job, which is equal for ranks on one host.
  Placement(const GroupMembers& members, const std::vector<int>& job_hosts);

  std::vector<std::vector<int>> ranks_on;  ///< The ranks on each host. The first is its leader.
  std::vector<int> host_of;
  std::vector<int> local_rank_of;  ///< Each rank's position among those on its host.
};

/// The collectives of a group on several hosts. Each has three stages. The ranks of a host combine
/// their data through shared memory, the hosts' leaders use the network, and each leader passes the
/// result on through shared memory. So the traffic does not grow with the ranks on a host.
class Hierarchy {
 public:
  /// `local` holds the group's ranks on this host, in the order of their ranks.
  Hierarchy(const GroupMembers& members, Placement where, std::unique_ptr<shm::Group> local,
            Link link);

  const Placement& placement() const { return placement_; }
  shm::Group& local() const { return *local_; }
  bool is_local(int rank) const { return placement_.host_of[rank] == host_; }

  /// Returns true on all ranks if their descriptions have the same fingerprint. If so, it has also
  /// reduced `data`, which must be small, and the next `all_reduce` only copies the result.
  bool agree(const CollectiveDesc& desc, Bytes data = {});

  void all_reduce(const CollectiveDesc& desc, const Array& data);
  void broadcast(const CollectiveDesc& desc, const Array& data);
  // These two are described in shm::Group.
  void all_gather(const CollectiveDesc& desc, ConstBytes own, const Chunks& parts);
  void reduce_scatter(const CollectiveDesc& desc, const Chunks& parts, Bytes out);

 private:
  struct Stage;
  Stage stage_for(const Chunks& parts, std::int64_t start) const;
  std::int64_t slice() const;
  void finish_reduction(const CollectiveDesc& desc, Bytes result) const;

  int rank_;
  Placement placement_;
  int host_ = placement_.host_of[rank_];
  std::unique_ptr<shm::Group> local_;
  std::optional<Leaders> leaders_;  ///< It is set if this rank is a leader.
  Array packet_;                    ///< A fingerprint, followed by small data.
  Bytes reduced_;                   ///< The result in `packet_`, if the last `agree` left one.
};

}  // namespace lockstep::detail::net
