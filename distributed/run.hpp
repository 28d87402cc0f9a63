#pragma once

/// \file
/// Starts the ranks of a job, as processes or as threads.

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/distributed/stop_request.hpp>

namespace lockstep::dist {

/// The settings of a job. The environment supplies those that are left empty.
struct RunOptions {
  /// The number of ranks. The default is the first of these that applies: the number of tasks that
  /// a launcher started, LOCKSTEP_RANKS, one for each visible GPU, and `default_cpu_ranks`.
  std::optional<int> ranks = {};
  /// The type of device that the ranks use. The default is CUDA if there is a GPU, else the CPU.
  std::optional<DeviceType> device = {};
  /// How long a rank waits for the others in one operation before the job fails. The default is
  /// LOCKSTEP_TIMEOUT, in seconds, or else 10 minutes.
  std::optional<std::chrono::milliseconds> timeout = {};
  /// The number of CPU threads for each rank. The default is OMP_NUM_THREADS, or else an equal
  /// share of the cores.
  std::optional<int> threads = {};
  /// The number of ranks on the CPU if nothing else sets it.
  int default_cpu_ranks = 1;
  /// A simulated slow network between CPU ranks, such as "1Gbit,50us". The default is
  /// LOCKSTEP_LINK. An empty string means none.
  std::optional<std::string> link = {};
  /// How often the ranks are started again after one has failed. Each then runs the program from
  /// the start, so it should restore a `Checkpoint`. A rank that is killed or crashes is always
  /// retried. An exception is not, if the same one has ended the same step before.
  int max_restarts = 0;
};

/// The function that each rank runs. `world` is the group of all the job's ranks.
using RankFunction = std::function<void(ProcessGroup& world)>;

/// Runs `function` on every rank, and returns the exit code for `main`. A process may call it once.
/// It does not throw: it prints any error to stderr, and returns a code other than 0. It is also
/// an error if a rank's output to stdout, or its trace, could not be written.
///
/// Each rank is a process that runs this program again from the start. So the code before this call
/// runs in every rank, and the code after it runs only in the original process. A job of one rank
/// runs in the original process, unless it may be restarted. If a rank throws, crashes or is
/// killed, all ranks are ended.
///
/// Under torchrun, mpirun or srun, the launcher's tasks are the ranks, and `run` returns in each.
int run(const RunOptions& options, const RankFunction& function);
/// Calls `run` with the default options.
inline int run(const RankFunction& function) { return run({}, function); }

/// Returns true if torchrun, mpirun, srun or the like has started this program. Its output then
/// usually ends up in a log, even if stdout looks like a terminal.
bool has_launcher();

/// Runs `function` on CPU ranks that are threads of this process, which suits tests and debuggers.
/// Rethrows the exception of the first rank that fails. Throws if `options` are invalid, or ask
/// for GPUs or restarts.
void spawn(const RunOptions& options, const RankFunction& function);
/// Calls `spawn` with `ranks` ranks, and the defaults for all other options.
inline void spawn(int ranks, const RankFunction& function) {
  spawn(RunOptions{.ranks = ranks}, function);
}

}  // namespace lockstep::dist
