#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

namespace lockstep::detail::os {

int process_id();
int parent_process_id();
/// The last part of argv[0].
std::string program_name();
/// Makes `ps` show `program_name()`; a copy of the program is called "exe" until then.
void restore_program_name();
std::string signal_name(int signal);

/// A second run of this program, with the arguments and folder that this one began with. It is
/// killed when this object, or the thread that made it, goes away, however that happens.
class ProgramCopy {
 public:
  struct Ending {
    int exit_code = 0;
    int signal = 0;  ///< Not 0 if a signal ended it.
  };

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

/// While it lives, INT, TERM and HUP are noted instead of ending the process.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The signal that came, or 0.
  static int received();

 private:
  struct Previous;
  std::unique_ptr<Previous> previous_;
};

}  // namespace lockstep::detail::os
