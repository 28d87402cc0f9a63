#pragma once

// Running other programs from a test.

#include <functional>
#include <string>
#include <vector>

#include "support/support.hpp"

namespace test {

using Strings = std::vector<std::string>;

/// How a program ended, and what it printed.
struct Outcome {
  int code;  ///< The exit code, or 128 plus the number of the signal that ended the program.
  Text out;
  Text err;
};

/// A running program. The destructor kills it if it has not ended.
class Subprocess {
 public:
  /// Starts `command`. It inherits this process's environment, without the settings of Lockstep,
  /// OpenMP and launchers, and it sees no GPU. `variables` (NAME=value) are then added. If
  /// `output_path` is given, stdout goes to that file and is not collected.
  Subprocess(const Strings& command, const Strings& variables = {},
             const std::string& output_path = "");
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  int pid() const { return pid_; }
  Text output_so_far() const { return {read_file(folder_ / "out")}; }
  Text errors_so_far() const { return {read_file(folder_ / "err")}; }
  /// Waits for the program to end. Throws if that takes more than five minutes.
  Outcome wait();

 private:
  TempFolder folder_;
  int pid_ = 0;
};

/// Runs `command` to its end.
inline Outcome run(const Strings& command, const Strings& variables = {}) {
  return Subprocess(command, variables).wait();
}

/// Checks that the run failed with one line on stderr, which contains `words`.
inline void check_refused(const Outcome& outcome, const std::string& words) {
  CHECK(outcome.code != 0);
  CHECK(outcome.err == has(words));
  CHECK_MESSAGE(outcome.err.lines().size() == 1, outcome.err);
}

/// Returns the ids of the processes that `parent` has started.
std::vector<int> children_of(int parent);

/// Returns whether the suite runs as a job of processes, each of which runs every test case.
bool ranks_are_processes();
/// Returns the number of processes in that job.
int job_size();

/// Polls `condition` until it holds, and returns false after five minutes. That limit is far longer
/// than any real wait, and only keeps a broken test from hanging.
bool eventually(const std::function<bool()>& condition);

}  // namespace test
