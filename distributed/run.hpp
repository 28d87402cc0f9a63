#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/distributed/stop_request.hpp>

namespace lockstep::dist {

struct RunOptions {
  /// By default a launcher's tasks, else LOCKSTEP_RANKS, else one for each visible GPU, else
  /// `default_cpu_ranks`.
  std::optional<int> ranks = {};
  /// By default CUDA if there is a GPU, else the CPU.
  std::optional<DeviceType> device = {};
  /// How long a rank waits for the others in one call before the job fails. By default
  /// LOCKSTEP_TIMEOUT, in seconds, else 10 minutes.
  std::optional<std::chrono::milliseconds> timeout = {};
  /// CPU threads for each rank. By default OMP_NUM_THREADS, else an equal share of the cores.
  std::optional<int> threads = {};
  /// The ranks on the CPU when nothing else gives their number.
  int default_cpu_ranks = 1;
  /// A pretend slow network between CPU ranks, such as "1Gbit,50us". By default LOCKSTEP_LINK; an
  /// empty text means none.
  std::optional<std::string> link = {};
};

using RankFunction = std::function<void(ProcessGroup& world)>;

/// Runs `function` on every rank, and returns the exit code for `main`. Call it once.
///
/// Each rank is a process that runs this program again from the start, so the code before this
/// call runs in all of them, and the code after it only in the original. A single rank runs in this
/// process. If a rank throws, crashes or is killed, all are ended, and the cause goes to stderr.
///
/// Under torchrun, mpirun or srun, the launcher's tasks are the ranks, and this returns in each.
int run(const RunOptions& options, const RankFunction& function);
inline int run(const RankFunction& function) { return run({}, function); }

/// Runs CPU ranks as threads of this process, which suits tests and debuggers, and rethrows the
/// first cause of failure.
void spawn(const RunOptions& options, const RankFunction& function);
inline void spawn(int ranks, const RankFunction& function) {
  spawn(RunOptions{.ranks = ranks}, function);
}

}  // namespace lockstep::dist
