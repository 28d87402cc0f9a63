#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <vector>

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>

namespace lockstep::detail::os {
namespace {

/// Noted before `main`, which may change both: the ranks must start as this process did.
struct Start {
  Start() {
    std::ifstream file("/proc/self/cmdline");
    for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
    std::error_code ignored;
    folder = std::filesystem::current_path(ignored);
  }

  std::vector<std::string> arguments;
  std::string folder;
};
const Start kStart;

std::vector<std::string> environment_with(const std::string& variable) {
  const std::string name = variable.substr(0, variable.find('=') + 1);
  std::vector<std::string> variables{variable};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with(name)) variables.emplace_back(*entry);
  }
  return variables;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

constexpr std::array kHandledSignals{SIGINT, SIGTERM, SIGHUP, SIGCHLD};
std::atomic<int> received_signal = 0;

}  // namespace

int process_id() { return getpid(); }
int parent_process_id() { return getppid(); }
std::string program_name() { return program_invocation_short_name; }
void restore_program_name() { prctl(PR_SET_NAME, program_invocation_short_name); }
std::string signal_name(int signal) { return message("signal {} ({})", signal, strsignal(signal)); }

ProgramCopy::ProgramCopy(const std::string& variable, int descriptor_to_inherit,
                         std::span<const int> cores) {
  if (kStart.arguments.empty())
    fail("[dist::run] cannot start ranks without /proc, or before main");
  std::vector<std::string> arguments = kStart.arguments;
  cpu_set_t affinity;
  CPU_ZERO(&affinity);
  for (const int core : cores) CPU_SET(core, &affinity);
  std::vector<std::string> variables = environment_with(variable);
  const std::vector<char*> argv = null_terminated(arguments);
  const std::vector<char*> envp = null_terminated(variables);
  const pid_t parent = getpid();

  const pid_t child = fork();
  if (child < 0) fail("[dist::run] cannot start a rank: {}", last_error());
  if (child == 0) {
    // Only system calls until exec: another thread may have held a lock at the fork.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fcntl(descriptor_to_inherit, F_SETFD, 0);
    if (!cores.empty()) sched_setaffinity(0, sizeof(affinity), &affinity);
    // A folder that was unreachable at the start is inherited instead.
    [[maybe_unused]] const int moved = chdir(kStart.folder.c_str());
    if (getppid() == parent) execve("/proc/self/exe", argv.data(), envp.data());
    _exit(127);
  }
  pid_ = child;
}

ProgramCopy::~ProgramCopy() {
  if (!running()) return;
  send(SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::optional<ProgramCopy::Ending> ProgramCopy::poll() {
  if (!running()) return std::nullopt;
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended == 0) return std::nullopt;
  pid_ = 0;
  if (ended < 0) fail("[dist::run] lost track of a rank's process: {}", last_error());
  if (WIFSIGNALED(status)) return Ending{.signal = WTERMSIG(status)};
  return Ending{.exit_code = WEXITSTATUS(status)};
}

void ProgramCopy::send(int signal) const {
  if (running()) kill(pid_, signal);
}

struct StopSignals::Previous {
  std::array<struct sigaction, kHandledSignals.size()> actions{};
};

StopSignals::StopSignals() : previous_(std::make_unique<Previous>()) {
  received_signal = 0;
  for (std::size_t i = 0; i < kHandledSignals.size(); ++i) {
    const int signal = kHandledSignals[i];
    sigaction(signal, nullptr, &previous_->actions[i]);
    struct sigaction action = {};
    if (signal == SIGCHLD) {
      action.sa_handler = SIG_DFL;  // Otherwise the children's endings could go to someone else.
    } else if (previous_->actions[i].sa_handler == SIG_IGN) {
      continue;  // As under nohup.
    } else {
      action.sa_handler = [](int number) { received_signal = number; };
    }
    sigaction(signal, &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  for (std::size_t i = 0; i < kHandledSignals.size(); ++i) {
    sigaction(kHandledSignals[i], &previous_->actions[i], nullptr);
  }
}

int StopSignals::received() { return received_signal; }

}  // namespace lockstep::detail::os
