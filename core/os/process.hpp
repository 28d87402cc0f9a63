#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/os/signals.hpp>

namespace lockstep::detail::os {

int process_id();
int parent_process_id();
int user_id();
/// The last part of argv[0].
std::string program_name();
/// Makes `ps` show `program_name()`; a copy of the program is called "exe" until then.
void restore_program_name();

/// The nearest ancestor that did not start with all of these variables (NAME=value), and so the
/// one that set them, past any wrapper scripts. 0 if it is out of sight, as from a container.
int ancestor_that_set(const std::vector<std::string>& variables);
/// False once that process, or one between it and this one, has ended.
bool descends_from(int process);

/// A second run of this program, with the arguments and folder that this one began with. It is
/// killed when this object, or the thread that made it, goes away, however that happens.
class ProgramCopy {
 public:
  /// `variable` is NAME=value, added to its environment. It is kept to `cores`, if any.
  ProgramCopy(const std::string& variable, int descriptor_to_inherit, std::span<const int> cores);
  ProgramCopy(const ProgramCopy&) = delete;
  ProgramCopy& operator=(const ProgramCopy&) = delete;
  ~ProgramCopy();

  /// How it ended, the first time that this is asked after it has. Does not wait.
  std::optional<Ending> poll();
  bool running() const { return pid_ != 0; }
  void send(int signal) const;

 private:
  int pid_ = 0;
};

}  // namespace lockstep::detail::os
