// Usage: stand-in-launcher torchrun|mpich|srun|srun-on-nodes TASKS PROGRAM [ARGUMENTS]
//
// Starts tasks with that launcher's variables, passes INT and TERM on, and exits with the highest
// of their codes. Like srun by default, it leaves the others running when one fails.

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include <sys/wait.h>
#include <unistd.h>

namespace {

using Variables = std::map<std::string, std::string>;

Variables variables_of(const std::string& launcher, const std::string& rank,
                       const std::string& size) {
  if (launcher == "torchrun") {
    // The port and id are the same in all jobs, as torchrun's are by default.
    return {{"RANK", rank},           {"WORLD_SIZE", size},
            {"LOCAL_RANK", rank},     {"LOCAL_WORLD_SIZE", size},
            {"MASTER_PORT", "29500"}, {"TORCHELASTIC_RUN_ID", "none"}};
  }
  if (launcher == "mpich") {
    return {{"PMI_RANK", rank},
            {"PMI_SIZE", size},
            {"MPI_LOCALRANKID", rank},
            {"MPI_LOCALNRANKS", size}};
  }
  const int nodes = launcher == "srun" ? 1 : std::min(3, std::stoi(size));
  std::string tasks_per_node;
  for (int node = 0; node < nodes; ++node)
    tasks_per_node +=
        (node > 0 ? "," : "") + std::to_string((std::stoi(size) - node - 1) / nodes + 1);
  return {{"SLURM_PROCID", rank},
          {"SLURM_STEP_NUM_TASKS", size},
          {"SLURM_LOCALID", std::to_string(std::stoi(rank) / nodes)},
          {"SLURM_STEP_TASKS_PER_NODE", tasks_per_node},
          {"SLURM_NODEID", std::to_string(std::stoi(rank) % nodes)},
          {"SLURM_STEP_NODELIST", "127.0.0.[1-3]"},
          {"SLURM_JOB_ID", std::to_string(getppid())},
          {"SLURM_STEP_ID", "0"},
          {"LOCKSTEP_JOB_SECRET", "a secret for tests"}};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&awaited, signal);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);

  std::vector<pid_t> tasks;
  for (int rank = 0; rank < std::stoi(argv[2]); ++rank) {
    tasks.push_back(fork());
    if (tasks.back() < 0) return 2;
    if (tasks.back() != 0) continue;
    sigprocmask(SIG_UNBLOCK, &awaited, nullptr);
    for (const auto& [name, value] : variables_of(argv[1], std::to_string(rank), argv[2])) {
      setenv(name.c_str(), value.c_str(), 1);
    }
    execvp(argv[3], argv + 3);
    _exit(127);
  }

  int code = 0;
  while (!tasks.empty()) {
    if (const int signal = sigwaitinfo(&awaited, nullptr); signal == SIGINT || signal == SIGTERM) {
      for (const pid_t task : tasks) kill(task, signal);
    }
    int status = 0;
    while (std::erase(tasks, waitpid(-1, &status, WNOHANG)) > 0) {
      code = std::max(code, WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    }
  }
  return code;
}
