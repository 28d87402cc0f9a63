#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include <unistd.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/signals.hpp>

namespace lockstep::detail::os {
namespace {

using Action = struct sigaction;

// By signal.
std::array<Action, NSIG> earlier_actions;
std::array<std::atomic<SignalHandlers::Handler>, NSIG> handlers;

/// A forked child inherits the handlers, but does not speak for its parent.
std::atomic<pid_t> owner = 0;
/// Holds minus a signal, or an exit code plus one.
std::atomic<std::atomic<int>*> last_words = nullptr;

void dispatch(int signal, siginfo_t* details, void* context) {
  const int error_before = errno;
  const bool settled = getpid() == owner && handlers[signal].load()(signal);
  errno = error_before;
  if (settled) return;
  const Action& earlier = earlier_actions[signal];
  if (earlier.sa_handler == SIG_DFL) {
    sigaction(signal, &earlier, nullptr);
    raise(signal);
  } else if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(signal, details, context);
  } else {
    earlier.sa_handler(signal);
  }
}

void leave_note(int note) {
  if (std::atomic<int>* place = last_words; place != nullptr && getpid() == owner) *place = note;
}

}  // namespace

std::string signal_name(int signal) { return message("signal {} ({})", signal, strsignal(signal)); }

SignalHandlers SignalHandlers::for_stops(Handler handler) {
  return {{SIGINT, SIGTERM, SIGHUP}, handler};
}

SignalHandlers SignalHandlers::for_crashes(Handler handler) {
  return {{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}, handler};
}

SignalHandlers::SignalHandlers(std::vector<int> signals, Handler handler)
    : signals_(std::move(signals)) {
  owner = getpid();
  Action action = {};
  action.sa_sigaction = dispatch;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  for (const int signal : signals_) {
    sigaction(signal, nullptr, &earlier_actions[signal]);
    handlers[signal] = handler;
    if (earlier_actions[signal].sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
}

SignalHandlers::~SignalHandlers() {
  for (const int signal : signals_) {
    Action current = {};
    sigaction(signal, nullptr, &current);
    // A handler that the program has installed since is its to keep.
    if (current.sa_sigaction == dispatch) sigaction(signal, &earlier_actions[signal], nullptr);
  }
}

bool SignalHandlers::had_handler(int signal) {
  return earlier_actions[signal].sa_handler != SIG_DFL;
}

OwnChildren::OwnChildren() {
  Action action = {};
  action.sa_handler = SIG_DFL;
  sigaction(SIGCHLD, &action, &earlier_actions[SIGCHLD]);
}

OwnChildren::~OwnChildren() { sigaction(SIGCHLD, &earlier_actions[SIGCHLD], nullptr); }

ExitNote::ExitNote(std::atomic<int>& note)
    : crashes_(SignalHandlers::for_crashes([](int signal) {
        leave_note(-signal);
        return false;
      })) {
  last_words = &note;
  on_exit([](int code, void* /*unused*/) { leave_note((code & 0xff) + 1); }, nullptr);
}

ExitNote::~ExitNote() { last_words = nullptr; }

std::optional<Ending> ExitNote::read(int note) {
  if (note == 0) return std::nullopt;
  return note < 0 ? Ending{.signal = -note} : Ending{.exit_code = note - 1};
}

}  // namespace lockstep::detail::os
