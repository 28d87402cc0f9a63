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
  int max_restarts;
};

/// How the CPU tensors of a job travel between its ranks.
enum class Traffic : std::uint8_t { SharedMemory, Ucx, Mpi };
/// Throws if the job needs MPI but cannot use it.
Traffic choose_traffic(const Settings& settings, const std::optional<LaunchInfo>& launch);

}  // namespace lockstep::detail
