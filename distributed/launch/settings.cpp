#include <charconv>

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/backends/net/mpi_network.hpp>
#include <lockstep/distributed/launch/affinity.hpp>
#include <lockstep/distributed/launch/settings.hpp>

namespace lockstep::detail {
namespace {

/// The most ranks that Lockstep starts by itself, all of which are on one host.
constexpr int kMaxOwnRanks = 256;

int rank_count(const char* op, const dist::RunOptions& options, bool on_gpus,
               const std::optional<LaunchInfo>& launch) {
  const std::optional<int> asked =
      options.ranks
          ? options.ranks
          : os::get_env_count("LOCKSTEP_RANKS", launch ? JobStore::kMaxRanks : kMaxOwnRanks);
  if (launch && asked.value_or(launch->size) != launch->size) {
    fail(
        "[{}] {} asks for {} ranks, but the launcher started {}; leave the number to the launcher; "
        "the variables are {}",
        op, options.ranks ? "the program" : "LOCKSTEP_RANKS", *asked, launch->size,
        launch->variables);
  }
  if (launch) return launch->size;

  const int ranks = asked.value_or(on_gpus ? cuda_device_count() : options.default_cpu_ranks);
  if (ranks < 1 || ranks > kMaxOwnRanks) {
    fail("[{}] {} ranks were asked for; give 1 to {}", op, ranks, kMaxOwnRanks);
  }
  if (on_gpus && !may_share_gpus() && ranks > cuda_device_count()) {
    fail("[{}] {} ranks need a GPU each, but CUDA sees {}; ask for fewer, or for the cpu, or {}",
         op, ranks, cuda_device_count(), kHowToShare);
  }
  return ranks;
}

std::chrono::milliseconds default_timeout() {
  const std::optional<std::string> text = os::get_env("LOCKSTEP_TIMEOUT");
  if (!text) return std::chrono::minutes(10);
  double seconds = 0;
  const char* end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, seconds);
  if (error != std::errc{} || stop != end || !(seconds >= 1e-3 && seconds <= 1e9)) {
    fail("[LOCKSTEP_TIMEOUT] {} is not a number of seconds from 0.001 to 1e9", quote(*text));
  }
  return std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace

Settings::Settings(const char* op, const dist::RunOptions& options,
                   const std::optional<LaunchInfo>& launch)
    // Count the GPUs only if no device was chosen, because counting starts CUDA, which is slow.
    : op(op),
      on_gpus(options.device ? options.device == DeviceType::CUDA : cuda_device_count() > 0),
      timeout(options.timeout ? *options.timeout : default_timeout()),
      threads(options.threads),
      link(Link::parse(options.link ? *options.link : os::get_env("LOCKSTEP_LINK").value_or(""))),
      max_restarts(options.max_restarts) {
  if (max_restarts < 0) fail("[{}] max_restarts is {}; it must be 0 or more", op, max_restarts);
  if (link && on_gpus)
    fail(
        "[{}] a simulated link slows only the CPU's collectives; unset LOCKSTEP_LINK, or ask for "
        "the cpu",
        op);
  // This reads LOCKSTEP_CPU_ISA, so that a bad value is reported once and not by every rank.
  cpu_backend();
  if (on_gpus) require_gpu(0);
  ranks = rank_count(op, options, on_gpus, launch);
  if (threads.value_or(1) < 1) fail("[{}] threads must be 1 or more", op);
  if (timeout.count() <= 0) fail("[{}] the timeout must be positive", op);
  if (!threads && os::get_env("OMP_NUM_THREADS")) threads = get_num_threads();
}

Traffic choose_traffic(const Settings& settings, const std::optional<LaunchInfo>& launch) {
  const std::string choice = os::get_env("LOCKSTEP_BACKEND").value_or("auto");
  if (choice != "auto" && choice != "mpi" && choice != "ucx") {
    fail("[LOCKSTEP_BACKEND] {} is not one of auto, mpi and ucx", quote(choice));
  }
  const bool on_one_host = !launch || launch->local_size == launch->size;
  if (settings.ranks == 1 || (choice != "mpi" && on_one_host)) return Traffic::SharedMemory;
  if (!launch || launch->kind == LaunchInfo::Kind::Torchrun) {
    if (choice != "mpi") return Traffic::Ucx;
    fail("[{}] a job with LOCKSTEP_BACKEND=mpi needs MPI, so start it with mpirun or srun{}",
         settings.op, launch ? "; the variables are " + launch->variables : "");
  }
  // Only Slurm also tells the tasks where to meet without MPI.
  const bool prefers_ucx = launch->kind == LaunchInfo::Kind::Slurm &&
                           (!launch->offers_mpi || !net::has_mpi() || settings.max_restarts > 0);
  if (!launch->communicator && (choice == "ucx" || (choice == "auto" && prefers_ucx)))
    return Traffic::Ucx;
  if (settings.max_restarts > 0) {
    fail(
        "[{}] MPI cannot start ranks again; leave out max_restarts, or set LOCKSTEP_BACKEND=ucx, "
        "MASTER_ADDR and MASTER_PORT",
        settings.op);
  }
  net::require_mpi(*launch);
  return Traffic::Mpi;
}

}  // namespace lockstep::detail
