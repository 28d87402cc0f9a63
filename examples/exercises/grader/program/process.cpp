#include "grader/program/process.hpp"

#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace course {
namespace {

constexpr std::size_t kMostOutput = 1'000'000;

/// Runs in the child process, and turns it into the program.
[[noreturn]] void become(std::vector<std::string> command, int cpu_seconds, int output) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // If the grader is killed, the program goes with it.
  // The system sends SIGXCPU at the first limit, and SIGKILL at the second.
  const rlimit cpu{static_cast<rlim_t>(cpu_seconds), static_cast<rlim_t>(cpu_seconds) + 1};
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CPU, &cpu);
  setrlimit(RLIMIT_CORE, &no_core_file);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  if (const int nothing = open("/dev/null", O_RDONLY); nothing >= 0) dup2(nothing, STDIN_FILENO);

  std::vector<char*> words(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  execvp(words[0], words.data());
  std::perror(words[0]);
  _exit(127);
}

std::int64_t resident_megabytes(int process) {
  std::int64_t virtual_pages = 0, resident_pages = 0;
  std::ifstream("/proc/" + std::to_string(process) + "/statm") >> virtual_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE) / 1'000'000;
}

/// Waits for the process to end, and kills it if it passes a limit.
Ending watch(int process, int cpu_seconds, const std::filesystem::path& output_file) {
  using enum Ending::Cause;
  constexpr std::chrono::milliseconds kInterval(5);
  // Counting the intervals leaves out any time in which the machine was asleep.
  auto intervals_left = std::chrono::seconds(kWaitFactor * cpu_seconds) / kInterval;
  int status = 0;
  while (waitpid(process, &status, WNOHANG) == 0) {
    const Ending::Cause limit = --intervals_left < 0                           ? WaitLimit
                                : resident_megabytes(process) > kMostMegabytes ? MemoryLimit
                                : file_size(output_file) > kMostOutput         ? OutputLimit
                                                                               : Exit;
    if (limit != Exit) {
      kill(process, SIGKILL);
      waitpid(process, &status, 0);
      return {limit};
    }
    std::this_thread::sleep_for(kInterval);
  }
  if (WIFEXITED(status)) return {Exit, WEXITSTATUS(status)};
  return {WTERMSIG(status) == SIGXCPU ? CpuLimit : Signal, WTERMSIG(status)};
}

}  // namespace

Ending run_limited(const std::vector<std::string>& command, int cpu_seconds,
                   const std::filesystem::path& output_file) {
  const int output = open(output_file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  const int process = output < 0 ? -1 : fork();
  if (process < 0)
    throw std::system_error(errno, std::generic_category(), "cannot start " + command[0]);
  if (process == 0) become(command, cpu_seconds, output);
  close(output);

  Ending ending = watch(process, cpu_seconds, output_file);
  ending.output.resize(std::min<std::size_t>(file_size(output_file), kMostOutput));
  std::ifstream(output_file).read(ending.output.data(), std::ssize(ending.output));
  return ending;
}

}  // namespace course
