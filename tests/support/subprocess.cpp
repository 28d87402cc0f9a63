#include "support/subprocess.hpp"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace test {
namespace {

std::vector<char*> pointers_to(Strings& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

Strings environment_with(const Strings& variables) {
  Strings left_out{"LOCKSTEP_", "OMP_",  "RANK=",  "OMPI_",
                   "PMI_",      "PMIX_", "SLURM_", "TORCHELASTIC_"};
  for (const std::string& variable : variables) {
    left_out.push_back(variable.substr(0, variable.find('=') + 1));
  }
  Strings all = variables;
  // Hide the GPUs unless the test asks for them. Otherwise their number would limit the ranks.
  const std::string visible = "CUDA_VISIBLE_DEVICES=";
  if (std::ranges::find(left_out, visible) == left_out.end()) all.push_back(visible);
  left_out.push_back(visible);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    const auto matches = [&](const std::string& start) { return variable.starts_with(start); };
    if (std::ranges::none_of(left_out, matches)) all.push_back(variable);
  }
  return all;
}

}  // namespace

Subprocess::Subprocess(const Strings& command, const Strings& variables,
                       const std::string& output_path) {
  Strings arguments = command;
  Strings environment = environment_with(variables);
  const std::string collected = folder_.write("out", "");
  const std::string out = output_path.empty() ? collected : output_path;
  const std::string err = folder_ / "err";
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, out.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  posix_spawn_file_actions_addopen(&files, 2, err.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  // Reset all signals. A shell starts background jobs with SIGINT ignored, and the child would
  // inherit that.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all_signals;
  sigfillset(&all_signals);
  posix_spawnattr_setsigdefault(&attributes, &all_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid_, command[0].c_str(), &files, &attributes,
                                 pointers_to(arguments).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), command[0]);
}

Subprocess::~Subprocess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Outcome Subprocess::wait() {
  int status = 0;
  if (!eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; })) {
    throw std::runtime_error("the program did not end");
  }
  pid_ = 0;
  return {WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
          output_so_far(),
          {read_file(folder_ / "err")}};
}

std::vector<int> children_of(int parent) {
  std::vector<int> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const int process = std::atoi(entry.path().filename().c_str());
    const Text status{try_read_file(entry.path() / "status").value_or("")};
    if (process > 0 && status == has("\nPPid:\t" + std::to_string(parent) + "\n"))
      children.push_back(process);
  }
  return children;
}

bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  for (const auto limit = std::chrono::steady_clock::now() + 5min; !condition();) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

}  // namespace test
