#pragma once

#include <vector>

#include <lockstep/distributed/job/startup_wait.hpp>
#include <lockstep/distributed/rendezvous/agent_store.hpp>

namespace lockstep::detail::rendezvous {

/// Where the ranks of a job look for rank 0, as the launcher's variables say.
struct MeetingPoint {
  /// Throws if a variable is missing or invalid.
  explicit MeetingPoint(const LaunchInfo& launch);

  /// Returns the address of rank 0's host, or nothing while its name is unknown. In Kubernetes, a
  /// name appears only once its pod is running.
  std::optional<std::string> find_address() const;
  struct Interface {
    std::string name;
    std::string address;
  };
  /// Returns this host's interface to the network that leads to rank 0. A job listens only there.
  Interface wait_for_interface(StartupWait& wait) const;

  /// The store's key for rank 0's port and id. Its value stays when torchrun restarts the ranks.
  /// The count of restarts cannot be part of it, because that can differ between the hosts.
  std::string store_key() const { return "/lockstep/" + job_name; }

  std::string host;
  /// Rank 0 listens on the first of these that is free, unless `has_agent_store` is set.
  std::vector<int> ports;
  bool has_agent_store;  ///< torchrun's agent has its store at `ports[0]`.
  std::string job_name;
  /// Stands in for the name of a job that has none, so that two such jobs on one port do not mix.
  /// It is a hash of this task's command line. If the job has a name, it is empty.
  std::string command;
};

/// Returns the first name in a list of Slurm's, such as "node01" for "node[01-04,07],big2".
std::string first_of_node_list(const std::string& list);

}  // namespace lockstep::detail::rendezvous
