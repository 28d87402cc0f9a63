#pragma once

// Runs another program within limits, so that nothing it does can hang the grader.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace course {

/// How a program has ended.
struct Ending {
  enum class Cause : std::uint8_t {
    Exit,         ///< It exited with `code`.
    Signal,       ///< The signal `code` ended it.
    CpuLimit,     ///< It computed for too long.
    WaitLimit,    ///< It ran for too long without computing much.
    MemoryLimit,  ///< It took too much memory.
    OutputLimit   ///< It wrote too much.
  };

  bool succeeded() const { return cause == Cause::Exit && code == 0; }

  Cause cause = Cause::Exit;
  int code = 0;
  std::string output = {};  ///< What it wrote to stdout and stderr.
};

/// A program may run for this many times its limit on CPU time, since it may share its core.
constexpr int kWaitFactor = 6;
constexpr int kMostMegabytes = 1000;

/// Runs `command` without a shell, for at most `cpu_seconds` of CPU time. Its output is collected
/// in `output_file`. Throws if it cannot be started.
Ending run_limited(const std::vector<std::string>& command, int cpu_seconds,
                   const std::filesystem::path& output_file);

}  // namespace course
