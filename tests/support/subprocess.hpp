#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/support.hpp"

namespace test {

using Strings = std::vector<std::string>;

struct Outcome {
  int code;  ///< As a shell gives it: 128 plus the signal, if one ended it.
  Text out;
  Text err;
};

/// A running program. `variables` (NAME=value) are added to an environment without the settings
/// of Lockstep, OpenMP or a launcher, and with no GPU visible. It is killed if it outlives this
/// object.
class Subprocess {
 public:
  /// `output_path` replaces the file that collects its stdout.
  Subprocess(const Strings& command, const Strings& variables = {},
             const std::string& output_path = "");
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  int pid() const { return pid_; }
  Text output_so_far() const { return {read_file(folder_ / "out")}; }
  Outcome wait();

 private:
  TempFolder folder_;
  int pid_ = 0;
};

inline Outcome run(const Strings& command, const Strings& variables = {}) {
  return Subprocess(command, variables).wait();
}

/// Whether `on_ranks` runs in a job of processes, each of which runs every test.
bool ranks_are_processes();
/// The processes of that job.
int job_size();

/// Polls. The limit is far beyond any real wait, and only keeps a broken test from hanging.
bool eventually(const std::function<bool()>& condition);

}  // namespace test
