#pragma once

#include <lockstep/distributed/backends/slow_link.hpp>
#include <lockstep/distributed/launch/launcher.hpp>
#include <lockstep/distributed/run.hpp>

namespace lockstep::detail {

/// A job's RunOptions after they have been checked, and completed from the environment.
struct Settings {
  /// Throws if an option or an environment variable is invalid. `op` names the caller in that
  /// error.
  Settings(const char* op, const dist::RunOptions& options,
           const std::optional<LaunchInfo>& launch);

  const char* op;
  bool on_gpus;
  int ranks;
  std::chrono::milliseconds timeout;
  /// Empty if a rank is to use its share of the cores.
  std::optional<int> threads;
  std::optional<Link> link;
};

/// Returns true if the job uses MPI instead of shared memory. Throws if it needs MPI but cannot use
/// it.
bool uses_mpi(const Settings& settings, const std::optional<LaunchInfo>& launch);

}  // namespace lockstep::detail
