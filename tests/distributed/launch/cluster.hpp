#pragma once

// Several hosts on one machine, made of network namespaces.

#include "distributed/launch/launchers.hpp"

namespace test {

/// Returns true if a `Cluster` can run a job here. If not, it prints the reason.
inline bool has_cluster() { return is_available(Launcher::LikeSrunOnNodes) && has_namespaces(); }

/// The hosts of hosts.sh, which count from 1.
class Cluster {
 public:
  explicit Cluster(int hosts)
      : holder_(
            {hosts_script(), std::to_string(hosts), "sh", "-c", "echo ready; exec sleep 1000"}) {
    REQUIRE(eventually([&] { return holder_.output_so_far() == "ready\n"; }));
  }

  /// Returns the start of a command line that runs a program on the switch.
  Strings on_switch() const {
    return {"nsenter", "--target", std::to_string(holder_.pid()), "--user",
            "--net",   "--mount",  "--preserve-credentials"};
  }
  /// Returns the start of a command line that runs a program on a host.
  Strings on(int host) const {
    return on_switch() + Strings{hosts_script(), "--on", std::to_string(host), "env", kSecret};
  }
  /// The same, for a task that has only the four variables that Kubeflow sets.
  Strings task(int host, int rank, int size, int port = 29500) const {
    return on(host) + Strings{"RANK=" + std::to_string(rank), "WORLD_SIZE=" + std::to_string(size),
                              "MASTER_ADDR=10.0.0.1", "MASTER_PORT=" + std::to_string(port)};
  }
  /// The same, for `ranks` tasks of a torchrun that has these flags.
  Strings torchrun(int host, int ranks, const Strings& flags) const {
    return on(host) +
           Strings{"torchrun", "--nproc-per-node=" + std::to_string(ranks), "--no-python"} +
           Strings{"--local-addr=10.0.0." + std::to_string(host)} + flags;
  }

  /// Returns the addresses, each with its port, on which a host listens.
  Strings listening(int host) const {
    return run(on(host) + Strings{"sh", "-c", "ss -Hltn | awk '{ print $4 }'"}).out.lines();
  }
  /// Changes the switch's end of a host's cable. With "nomaster", the switch drops all that the
  /// host sends or is sent. With "down", the host also sees that its link is gone.
  void set_port(int host, const std::string& setting) const {
    REQUIRE(run(on_switch() + Strings{"ip", "link", "set", "port" + std::to_string(host), setting})
                .code == 0);
  }

 private:
  Subprocess holder_;
};

}  // namespace test
