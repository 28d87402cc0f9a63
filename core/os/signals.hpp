#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail::os {

/// "signal 9 (Killed)"
std::string signal_name(int signal);

/// While it lives, some signals go to a function first. Ignored ones, as under nohup, stay ignored.
class SignalHandlers {
 public:
  /// Runs as a signal handler. If it returns false, the signal goes on to do what it did before.
  using Handler = bool (*)(int signal);

  /// INT, TERM and HUP.
  static SignalHandlers for_stops(Handler handler);
  static SignalHandlers for_crashes(Handler handler);
  SignalHandlers(const SignalHandlers&) = delete;
  SignalHandlers& operator=(const SignalHandlers&) = delete;
  ~SignalHandlers();

  /// Whether the program had a handler of its own for a signal that one of these has taken.
  static bool had_handler(int signal);

 private:
  SignalHandlers(std::vector<int> signals, Handler handler);

  std::vector<int> signals_;
};

/// While it lives, the endings of child processes go to no handler of the program's.
class OwnChildren {
 public:
  OwnChildren();
  OwnChildren(const OwnChildren&) = delete;
  OwnChildren& operator=(const OwnChildren&) = delete;
  ~OwnChildren();
};

/// How a process ended.
struct Ending {
  int exit_code = 0;
  int signal = 0;  ///< Not 0 if a signal ended it.
};

/// While it lives, a crash or a call to `exit` is written to `note`, for those who are not this
/// process's parent. KILL and `_exit` leave no note.
class ExitNote {
 public:
  explicit ExitNote(std::atomic<int>& note);
  ExitNote(const ExitNote&) = delete;
  ExitNote& operator=(const ExitNote&) = delete;
  ~ExitNote();

  static std::optional<Ending> read(int note);

 private:
  SignalHandlers crashes_;
};

}  // namespace lockstep::detail::os
