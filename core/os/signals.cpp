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

// Both arrays are indexed by signal number.
std::array<Action, NSIG> earlier_actions;
std::array<std::atomic<SignalHandlers::Handler>, NSIG> handlers;

/// The process that installed the handlers. A forked child inherits them, but must not run them or
/// write its parent's note.
std::atomic<pid_t> owner = 0;
/// Where the exit note goes. It holds -signal after a crash, and the exit code plus 1 after `exit`.
std::atomic<std::atomic<int>*> exit_note = nullptr;

void dispatch(int signal, siginfo_t* details, void* context) {
  const int error_before = errno;
  const bool handled = getpid() == owner && handlers[signal].load()(signal);
  errno = error_before;
  if (handled) return;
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

void write_note(int note) {
  if (std::atomic<int>* place = exit_note; place != nullptr && getpid() == owner) *place = note;
}

}  // namespace

std::string signal_name(int signal) { return message("signal {} ({})", signal, strsignal(signal)); }

void die_of(int signal) {
  std::signal(signal, SIG_DFL);
  raise(signal);
  // A container's first process ignores a signal for which it has no handler.
  _exit(128 + signal);
}

SignalHandlers SignalHandlers::for_stops(Handler handler) {
  return {{SIGINT, SIGTERM, SIGHUP}, handler};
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
    // Leave the handler in place if the program has installed its own in the meantime.
    if (current.sa_sigaction == dispatch) sigaction(signal, &earlier_actions[signal], nullptr);
  }
}

bool SignalHandlers::had_handler(int signal) {
  return earlier_actions[signal].sa_handler != SIG_DFL;
}

SigchldGuard::SigchldGuard() {
  Action action = {};
  action.sa_handler = SIG_DFL;
  sigaction(SIGCHLD, &action, &earlier_actions[SIGCHLD]);
}

SigchldGuard::~SigchldGuard() { sigaction(SIGCHLD, &earlier_actions[SIGCHLD], nullptr); }

WriteSignalGuard::WriteSignalGuard() {
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, nullptr, &before);
  sigemptyset(&blocked_);
  for (const int signal : {SIGPIPE, SIGXFSZ}) {
    if (sigismember(&before, signal) == 0) sigaddset(&blocked_, signal);
  }
  pthread_sigmask(SIG_BLOCK, &blocked_, nullptr);
}

WriteSignalGuard::~WriteSignalGuard() {
  // Discard the signals that the writes have raised, or unblocking would deliver them.
  const timespec no_wait{};
  while (sigtimedwait(&blocked_, nullptr, &no_wait) > 0) continue;
  pthread_sigmask(SIG_UNBLOCK, &blocked_, nullptr);
}

ExitNote::ExitNote(std::atomic<int>& note)
    : crashes_({SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGXFSZ}, [](int signal) {
        write_note(-signal);
        return false;
      }) {
  exit_note = &note;
  on_exit([](int code, void* /*unused*/) { write_note((code & 0xff) + 1); }, nullptr);
}

ExitNote::~ExitNote() { exit_note = nullptr; }

std::optional<ExitStatus> ExitNote::read(int note) {
  if (note == 0) return std::nullopt;
  return note < 0 ? ExitStatus{.signal = -note} : ExitStatus{.exit_code = note - 1};
}

}  // namespace lockstep::detail::os
