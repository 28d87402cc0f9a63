#pragma once

#include <atomic>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/non_copyable.hpp>

namespace lockstep::detail::os {

/// Returns text such as "signal 9 (Killed)".
std::string signal_name(int signal);

/// Ends this process as the default action of `signal` does.
[[noreturn]] void die_of(int signal);

/// Installs a handler for some signals, and restores the previous handlers when it is destroyed. A
/// signal that is being ignored, as under nohup, stays ignored.
class SignalHandlers : NonCopyable {
 public:
  /// Runs inside a signal handler, so it must be async-signal-safe. If it returns false, the signal
  /// is passed on to the previous handler or to the default action.
  using Handler = bool (*)(int signal);

  SignalHandlers(std::vector<int> signals, Handler handler);
  /// Handles SIGINT, SIGTERM and SIGHUP.
  static SignalHandlers for_stops(Handler handler);
  ~SignalHandlers();

  /// Whether the program had its own handler for `signal` before a `SignalHandlers` replaced it.
  static bool had_handler(int signal);

 private:
  std::vector<int> signals_;
};

/// Resets SIGCHLD to its default action while this object lives. Otherwise the program's own
/// handler, or SIG_IGN, could reap a child and lose its exit status.
class SigchldGuard : NonCopyable {
 public:
  SigchldGuard();
  ~SigchldGuard();
};

/// While this object lives, a write by this thread to a closed pipe, or past the limit on file
/// size, returns an error and does not end the process. It blocks SIGPIPE and SIGXFSZ, so it needs
/// no handler, and leaves other threads alone.
class WriteSignalGuard : NonCopyable {
 public:
  WriteSignalGuard();
  ~WriteSignalGuard();

 private:
  sigset_t blocked_{};  ///< Those of the two signals that the thread had not blocked itself.
};

/// How a process ended.
struct ExitStatus {
  int exit_code = 0;
  int signal = 0;  ///< The signal that killed it, or 0 if it exited.
};

/// While this object lives, a crash or a call to `exit` is written to `note`, which is meant to be
/// in shared memory. Only a parent can get a process's exit status from the system, so this is how
/// other processes learn it. SIGKILL and `_exit` write nothing.
class ExitNote : NonCopyable {
 public:
  explicit ExitNote(std::atomic<int>& note);
  ~ExitNote();

  /// Decodes the value of a note. Returns nothing if none has been written.
  static std::optional<ExitStatus> read(int note);

 private:
  SignalHandlers crashes_;
};

}  // namespace lockstep::detail::os
