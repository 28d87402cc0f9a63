#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

struct RunOptions {
  /// By default LOCKSTEP_RANKS, else one for each visible GPU, else 1.
  std::optional<int> ranks = {};
  /// By default CUDA if there is a GPU, else the CPU.
  std::optional<DeviceType> device = {};
  /// How long a rank waits for the others in one call before the job fails.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// CPU threads for each rank. By default OMP_NUM_THREADS, else an equal share of the cores.
  std::optional<int> threads = {};
};

using RankFunction = std::function<void(ProcessGroup& world)>;

/// Runs `function` on every rank, and returns the exit code for `main`. Call it once.
///
/// Each rank is a process that runs this program again from the start, so the code before this
/// call runs in all of them, and the code after it only in the original. A single rank runs in this
/// process. If a rank throws, crashes or is killed, all are ended, and the cause goes to stderr.
int run(const RunOptions& options, const RankFunction& function);
inline int run(const RankFunction& function) { return run({}, function); }

/// Runs CPU ranks as threads of this process, which suits tests and debuggers, and rethrows the
/// first cause of failure.
void spawn(const RunOptions& options, const RankFunction& function);
inline void spawn(int ranks, const RankFunction& function) {
  spawn(RunOptions{.ranks = ranks}, function);
}

}  // namespace lockstep::dist
