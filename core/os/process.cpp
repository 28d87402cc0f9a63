#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string_view>

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/core/os/tcp.hpp>

namespace lockstep::detail::os {
namespace {

/// Reads a /proc file whose entries each end in a zero byte.
std::vector<std::string> entries_of(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> entries;
  for (std::string entry; std::getline(file, entry, '\0');) entries.push_back(entry);
  return entries;
}

/// Some fields of a process's /proc/ID/stat. They are 0 or empty if the process is not visible.
struct ProcessStatus {
  explicit ProcessStatus(int process) {
    std::string text;
    std::getline(std::ifstream(message("/proc/{}/stat", process)), text, '\0');
    // The format is "id (name) state parent ...". The name may contain ')', so find the last one.
    char state = 0;
    int session = 0;
    std::istringstream fields(text.substr(text.rfind(')') + 1));
    fields >> state >> parent >> group >> session >> terminal;
    for (int number = 8; number <= 22; ++number) fields >> start_time;  // It is field 22.
  }

  int parent = 0;
  int group = 0;
  int terminal = 0;
  std::string start_time;
};

int parent_of(int process) { return ProcessStatus(process).parent; }

// The arguments and working folder that this process started with, which the ranks must get too.
// They are read before `main`, because the program may change both.
const std::vector<std::string> kStartupArguments = entries_of("/proc/self/cmdline");
const std::string kStartupFolder = [] {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}();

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

}  // namespace

int process_id() { return getpid(); }
int parent_process_id() { return getppid(); }
int user_id() { return static_cast<int>(geteuid()); }
std::string program_name() { return program_invocation_short_name; }
void restore_program_name() { prctl(PR_SET_NAME, program_invocation_short_name); }

std::string command_line() {
  std::string text = program_name();
  for (std::size_t i = 1; i < kStartupArguments.size(); ++i) text += '\n' + kStartupArguments[i];
  return text;
}

std::string identity_of(int process) {
  return message("{} {} {}", host_identity(), process, ProcessStatus(process).start_time);
}

int ancestor_that_set(const std::vector<std::string>& variables) {
  int process = getppid();
  for (; process != 0; process = parent_of(process)) {
    const std::vector<std::string> theirs = entries_of(message("/proc/{}/environ", process));
    const auto has = [&](const std::string& one) { return std::ranges::count(theirs, one) > 0; };
    if (!std::ranges::all_of(variables, has)) break;
  }
  return process;
}

bool descends_from(int process) {
  int ancestor = getppid();
  while (ancestor != process && ancestor != 0) ancestor = parent_of(ancestor);
  return ancestor == process;
}

bool is_command_of_shell(int process) {
  const ProcessStatus shell(process);
  return shell.terminal != 0 && shell.group != getpgrp();
}

ChildProcess::ChildProcess(const std::string& variable, int descriptor_to_inherit,
                           std::span<const int> cores) {
  if (kStartupArguments.empty())
    fail("[dist::run] cannot start ranks without /proc, or before main");
  std::vector<std::string> arguments = kStartupArguments;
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
    // Make only system calls until exec, since another thread may have held a lock at the fork.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fcntl(descriptor_to_inherit, F_SETFD, 0);
    if (!cores.empty()) sched_setaffinity(0, sizeof(affinity), &affinity);
    // If this fails, the child stays in the parent's current folder.
    [[maybe_unused]] const int moved = chdir(kStartupFolder.c_str());
    // Check that the parent did not die before prctl, in which case no signal would come.
    if (getppid() == parent) execve("/proc/self/exe", argv.data(), envp.data());
    _exit(127);
  }
  pid_ = child;
}

ChildProcess::~ChildProcess() {
  if (!running()) return;
  send(SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::optional<ExitStatus> ChildProcess::poll() {
  if (!running()) return std::nullopt;
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended == 0) return std::nullopt;
  pid_ = 0;
  if (ended < 0) fail("[dist::run] lost track of a rank's process: {}", last_error());
  if (WIFSIGNALED(status)) return ExitStatus{.signal = WTERMSIG(status)};
  return ExitStatus{.exit_code = WEXITSTATUS(status)};
}

void ChildProcess::send(int signal) const {
  if (running()) kill(pid_, signal);
}

}  // namespace lockstep::detail::os
