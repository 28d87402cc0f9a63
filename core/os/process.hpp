#pragma once

// This process, its ancestors, and the child processes that run the ranks.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/os/signals.hpp>

namespace lockstep::detail::os {

int process_id();
int parent_process_id();
int user_id();
/// The file name in argv[0], without its folder.
std::string program_name();
/// Returns `program_name()` and the arguments that this process started with, each on a line.
std::string command_line();
/// Returns a text that identifies a living process, among all that have run on any host.
std::string identity_of(int process);
/// Makes `ps` show `program_name()`. A `ChildProcess` is started through /proc/self/exe, so it is
/// shown as "exe" until it calls this.
void restore_program_name();

/// Finds the process that set these variables, each given as NAME=value. That is the nearest
/// ancestor which did not itself start with all of them, so wrapper scripts are skipped. Returns 0
/// if that ancestor is not visible, as from inside a container.
int ancestor_that_set(const std::vector<std::string>& variables);
/// Whether `process` is an ancestor of this one. It stops being one when it ends, or when any
/// process between the two ends.
bool descends_from(int process);

/// Whether `process` is an interactive shell, and this process one of its commands. Such a shell
/// has a terminal, and gives each command a process group of its own.
bool is_command_of_shell(int process);

/// A child process that runs this program again, with the arguments and working folder that this
/// process started with. The child is killed when this object is destroyed, or when the thread that
/// made it ends, even by a crash.
class ChildProcess : NonCopyable {
 public:
  /// Starts the child, or throws. `variable`, given as NAME=value, is added to its environment. It
  /// is pinned to `cores`, unless that is empty.
  ChildProcess(const std::string& variable, int descriptor_to_inherit, std::span<const int> cores);
  ~ChildProcess();

  /// Returns how the child ended, or nothing if it is still running. It reports the end only once,
  /// and does not block.
  std::optional<ExitStatus> poll();
  /// True until `poll` has reported the child's end.
  bool running() const { return pid_ != 0; }
  /// Sends the child a signal, if it is running.
  void send(int signal) const;

 private:
  int pid_ = 0;
};

}  // namespace lockstep::detail::os
