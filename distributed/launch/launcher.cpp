// Reads the environment variables with which torchrun, mpirun and srun tell a task its rank.

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <sstream>
#include <vector>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/core/os/tcp.hpp>
#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/launch/launcher.hpp>
#include <lockstep/distributed/run.hpp>

namespace lockstep::detail {
namespace {

using Kind = LaunchInfo::Kind;

/// The names of one launcher's variables.
struct LauncherVariables {
  Kind kind;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  std::array<const char*, 4> job;  ///< The variables that distinguish one job from another.

  std::array<const char*, 4> rank_names() const { return {rank, size, local_rank, local_size}; }
};

/// The launchers in the order in which they can nest, the innermost first. Slurm is recognised by
/// its step variables, because a plain sbatch script also has SLURM_PROCID.
constexpr std::array<LauncherVariables, 4> kLaunchers{{
    {Kind::Torchrun,
     "RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     "LOCAL_WORLD_SIZE",
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
    {Kind::OpenMpi,
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "PMIX_SERVER_URI2"}},
    {Kind::Mpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {}},
    {Kind::Slurm,
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

/// Returns a text such as " RANK='1' WORLD_SIZE='4'" for those of the variables that are set.
std::string show(const std::array<const char*, 4>& names) {
  std::string text;
  for (const char* name : names) {
    if (name == nullptr) continue;
    if (const auto value = os::get_env(name)) text += message(" {}={}", name, quote(*value));
  }
  return text;
}

std::string owner_variable(const LauncherVariables& launcher) {
  return message("LOCKSTEP_INTERNAL_OWNER_OF_{}", launcher.rank);
}

/// Returns true if the launcher's variables describe a task. A shell from `srun --pty` has Slurm's
/// variables too, but the commands that are typed into it are not tasks.
bool is_present(const LauncherVariables& launcher) {
  if (!os::get_env(launcher.rank) || !os::get_env(launcher.size)) return false;
  if (launcher.kind != Kind::Slurm || !os::get_env("SLURM_PTY_PORT")) return true;
  int task = 0;
  std::istringstream(os::get_env("SLURM_TASK_PID").value_or("")) >> task;
  return !os::is_command_of_shell(task);
}

/// Returns true if MASTER_ADDR lets tasks on other hosts take part. Some versions of Kubeflow set
/// it to "localhost" for rank 0 alone.
bool has_outside_address() {
  const std::optional<std::string> address = os::get_env("MASTER_ADDR");
  if (address == "localhost") return os::get_env("KUBERNETES_SERVICE_HOST").has_value();
  return address && !os::is_loopback(*address);
}

/// The rank variable of a launcher that is none of `kLaunchers`, or null. It is looked for before
/// `main`, because MPI sets some of these in a program that starts it without any launcher.
const char* const kUnknownLauncher = []() -> const char* {
  // The known launchers set some of these variables too. But another launcher may have used srun
  // to start its daemons, so under Slurm they must agree with its rank.
  std::optional<std::string> slurms_rank;
  for (const LauncherVariables& launcher : kLaunchers) {
    if (!os::get_env(launcher.rank) || !os::get_env(launcher.size)) continue;
    if (launcher.kind != Kind::Slurm) return nullptr;
    slurms_rank = os::get_env(launcher.rank);
  }
  for (const char* name : {"PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE",
                           "MV2_COMM_WORLD_RANK", "JSM_NAMESPACE_RANK", "FLUX_TASK_RANK"}) {
    if (os::get_env(name) && os::get_env(name) != slurms_rank) return name;
  }
  return nullptr;
}();

/// Finds the launchers that started this process. It ignores variables that the process merely
/// inherited from a rank.
class LauncherDetector {
 public:
  explicit LauncherDetector(const char* op) : op_(op) {
    for (const LauncherVariables& launcher : kLaunchers) {
      if (!is_present(launcher) || !claim(launcher)) continue;
      present_.push_back(&launcher);
      variables_ += show(launcher.rank_names());
    }
  }

  std::optional<LaunchInfo> read() const {
    if (present_.empty()) return std::nullopt;
    const LauncherVariables& launcher = choose_launcher();
    LaunchInfo launch;
    launch.op = op_;
    launch.kind = launcher.kind;
    launch.variables = variables_.substr(1);
    launch.size = number(launcher.size, 1, JobStore::kMaxRanks);
    launch.rank = number(launcher.rank, 0, launch.size - 1);
    if (launch.size == 1) return std::nullopt;
    const bool by_hand = launcher.kind == Kind::Torchrun && !os::get_env("TORCHELASTIC_RUN_ID");
    read_place_on_host(launcher, launch);
    launch.offers_mpi = launcher.kind == Kind::Slurm
                            ? os::get_env("PMIX_RANK") || os::get_env("PMI_RANK")
                            : launcher.kind != Kind::Torchrun;
    launch.may_be_restarted = launcher.kind == Kind::Torchrun && torchrun_restarts();

    launch.identity = show(launcher.job);
    if (by_hand && !os::get_env("MASTER_PORT")) refuse("MASTER_PORT, the job's name, is not set");
    if (by_hand) return launch;
    launch.process = launcher_process(launcher);
    // Add the launcher's process id, because two torchrun agents may have the same port and run id.
    if (launcher.kind == Kind::Torchrun || launch.identity.empty()) {
      launch.identity += message(" process {}", launch.process);
    }
    return launch;
  }

 private:
  void read_place_on_host(const LauncherVariables& launcher, LaunchInfo& launch) const {
    const bool is_torchrun = launcher.kind == Kind::Torchrun;
    if (is_torchrun) launch.node = os::get_env("GROUP_RANK").value_or("");
    if (launcher.kind == Kind::Slurm) launch.node = os::get_env("SLURM_NODEID").value_or("");
    if (!is_torchrun || (os::get_env(launcher.local_size) && os::get_env(launcher.local_rank))) {
      launch.local_size = launcher.kind == Kind::Slurm
                              ? tasks_on_this_node(launcher, launch.size)
                              : number(launcher.local_size, 1, launch.size);
      launch.local_rank = number(launcher.local_rank, 0, launch.local_size - 1);
    } else if (!has_outside_address()) {
      // Kubeflow, for one, sets no local variables. But these tasks must all be on this host.
      launch.local_size = launch.size;
      launch.local_rank = launch.rank;
    }
  }

  /// Returns true if the launcher's variables are meant for this process. Child processes inherit
  /// them, so the first process that sees them marks them as its own.
  static bool claim(const LauncherVariables& launcher) {
    const std::string name = owner_variable(launcher);
    const std::size_t task =
        std::hash<std::string>()(show(launcher.rank_names()) + show(launcher.job));
    const std::string own = message("{} {}", task, os::process_id());
    const std::string mark = os::get_env(name.c_str()).value_or("");
    if (mark == own) return true;
    if (mark.starts_with(message("{} ", task))) return false;
    os::set_env(name.c_str(), own);
    return true;
  }

  /// Returns the id of the launcher's process. The answer is cached, because a launcher cannot be
  /// found once it has been killed.
  static int launcher_process(const LauncherVariables& launcher) {
    static std::map<Kind, int> known;
    if (!known.contains(launcher.kind)) {
      std::vector<std::string> variables;
      for (const char* name : launcher.rank_names()) {
        variables.push_back(message("{}={}", name, os::get_env(name).value_or("")));
      }
      known[launcher.kind] = os::ancestor_that_set(variables);
    }
    return known[launcher.kind];
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    fail("[{}] cannot join the launcher's job: {}; the variables are{}", op_, problem, variables_);
  }

  int number(const char* name, int least = 0, int most = INT32_MAX) const {
    const std::optional<std::string> text = os::get_env(name);
    if (!text) refuse(message("{} is not set", name));
    int value = 0;
    const char* end = text->data() + text->size();
    const auto [stop, error] = std::from_chars(text->data(), end, value);
    if (error != std::errc{} || stop != end || value < least || value > most) {
      refuse(message("{} is not a whole number from {} to {}", name, least, most));
    }
    return value;
  }

  /// Returns the launcher whose variables define the job. Throws if nested launchers disagree on
  /// the rank or the size.
  const LauncherVariables& choose_launcher() const {
    const LauncherVariables* chosen = present_[0];
    // Another launcher may start one torchrun on each node, and those then form one job.
    if (chosen->kind == Kind::Torchrun &&
        (os::get_env("GROUP_WORLD_SIZE").value_or("1") != "1" || torchrun_restarts()))
      return *chosen;
    for (const LauncherVariables* outer : present_) {
      if (outer == chosen || number(outer->size) == 1) continue;
      const bool is_mpirun = chosen->kind != Kind::Torchrun && os::get_env(chosen->local_size);
      // In a Slurm allocation, mpirun uses srun to start one daemon on each host. Slurm's variables
      // then describe those daemons, not the ranks.
      if (is_mpirun && outer->kind == Kind::Slurm) continue;
      if (number(chosen->size) != number(outer->size) ||
          number(chosen->rank) != number(outer->rank)) {
        refuse(message("{} and {} contradict {} and {}; use one launcher, and unset the other's",
                       chosen->rank, chosen->size, outer->rank, outer->size));
      }
      // Unless the inner launcher is mpirun, its variables are only a copy of the outer one's.
      if (!is_mpirun) chosen = outer;
    }
    return *chosen;
  }

  /// Returns this node's entry in a list such as "4(x2),3", which means two nodes with four tasks
  /// and one with three.
  int tasks_on_this_node(const LauncherVariables& slurm, int size) const {
    int node = number("SLURM_NODEID");
    std::istringstream list(os::get_env(slurm.local_size).value_or(""));
    for (std::string entry; std::getline(list, entry, ',');) {
      std::ranges::replace(entry, '(', ' ');
      std::istringstream fields(entry);
      int tasks = 0;
      int nodes = 1;
      if (char times = 0; fields >> tasks >> times) fields >> nodes;
      if (tasks < 1 || tasks > size || nodes < 1) break;
      if (node < nodes) return tasks;
      node -= nodes;
    }
    refuse(message("{} gives no count for node {}", slurm.local_size, number("SLURM_NODEID")));
  }

  const char* op_;
  std::vector<const LauncherVariables*> present_;
  std::string variables_;
};

/// Claims the variables and prepares CUDA's settings before `main`, because a program may start
/// CUDA or a child process before it calls `dist::run`.
[[maybe_unused]] const bool kLaunched = [] {
  try {
    if (!find_launch()) return false;
    prepare_gpu_ranks();
    return true;
  } catch (const Error&) {
    return false;  // dist::run will get the same error, and report it.
  }
}();

}  // namespace

std::optional<LaunchInfo> find_launch(const char* op) { return LauncherDetector(op).read(); }

bool torchrun_restarts() { return os::get_env("TORCHELASTIC_MAX_RESTARTS").value_or("0") != "0"; }

void refuse_unknown_launcher(const char* op) {
  if (kUnknownLauncher == nullptr || os::get_env("WORLD_SIZE")) return;
  fail(
      "[{}] {} is set, so a launcher that Lockstep does not know has started this task; set RANK, "
      "WORLD_SIZE, MASTER_ADDR and MASTER_PORT from its variables, or call dist::init with an MPI "
      "communicator, or unset {} to run alone",
      op, kUnknownLauncher, kUnknownLauncher);
}

void take_over_parents_task() {
  for (const LauncherVariables& launcher : kLaunchers) {
    const std::string name = owner_variable(launcher);
    if (os::get_env(name.c_str()).value_or("").ends_with(message(" {}", os::parent_process_id())))
      os::unset_env(name.c_str());
  }
}

/// NCCL's kernels wait for their peers, so other GPU work that waits for them could deadlock. The
/// first two settings remove two such waits: loading a kernel at its first launch, and sharing a
/// hardware queue between streams.
void prepare_gpu_ranks() {
  os::set_env_default("CUDA_MODULE_LOADING", "EAGER");
  os::set_env_default("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  // Sums that an NVSwitch computes may differ between runs, and a resumed run must repeat its bits.
  os::set_env_default("NCCL_NVLS_ENABLE", "0");
}

}  // namespace lockstep::detail

bool lockstep::dist::has_launcher() {
  return detail::kUnknownLauncher != nullptr ||
         std::ranges::any_of(detail::kLaunchers, detail::is_present);
}
