#pragma once

#include <lockstep/distributed/backends/slow_link.hpp>
#include <lockstep/distributed/launch/launcher.hpp>
#include <lockstep/distributed/run.hpp>

namespace lockstep::detail {

/// RunOptions, checked, and completed from the environment.
struct Settings {
  /// `op` is for messages.
  Settings(const char* op, const dist::RunOptions& options,
           const std::optional<LaunchInfo>& launch);

  bool on_gpus;
  int ranks;
  std::chrono::milliseconds timeout;
  /// Empty if a rank is to use its share of the cores.
  std::optional<int> threads;
  std::optional<Link> link;
};

/// Whether the job runs on MPI and not on shared memory. Throws if it should but cannot.
bool uses_mpi(const Settings& settings, const std::optional<LaunchInfo>& launch);

}  // namespace lockstep::detail
