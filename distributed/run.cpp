#include <atomic>
#include <cstdlib>
#include <thread>

#include <lockstep/core/backend.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/group.hpp>
#include <lockstep/distributed/run.hpp>
#include <lockstep/distributed/shm/shm_transport.hpp>
#include <lockstep/distributed/supervisor.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// Left alone, a launcher's tasks would each train as a job of their own, without a word.
void refuse_launchers() {
  constexpr std::array kRankAndSize{
      std::pair{"RANK", "WORLD_SIZE"}, std::pair{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      std::pair{"PMI_RANK", "PMI_SIZE"}, std::pair{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  for (const auto& [rank, size] : kRankAndSize) {
    if (!os::get_env(rank) || !os::get_env(size)) continue;
    if (os::get_env(size) == "1") return;
    fail(
        "[dist::run] {} is {}, so a launcher started this process, and Lockstep cannot join a "
        "launcher's job; start the program once, with LOCKSTEP_RANKS set",
        size, quote(os::get_env(size).value_or("")));
  }
}

DeviceType device_type(const RunOptions& options) {
  return options.device.value_or(cuda_device_count() > 0 ? DeviceType::CUDA : DeviceType::CPU);
}

/// Checks the options too, so that a bad one is reported once and not by every rank.
int rank_count(const char* op, const RunOptions& options) {
  const bool on_gpus = device_type(options) == DeviceType::CUDA;
  cpu_backend();
  if (on_gpus) require_gpu(0);
  const int ranks = options.ranks ? *options.ranks
                                  : os::get_env_count("LOCKSTEP_RANKS", Job::kMaxRanks)
                                        .value_or(on_gpus ? cuda_device_count() : 1);
  if (ranks < 1 || ranks > Job::kMaxRanks) {
    fail("[{}] {} ranks were asked for; give 1 to {}", op, ranks, Job::kMaxRanks);
  }
  if (on_gpus && ranks > cuda_device_count()) {
    fail("[{}] {} ranks need a GPU each, but CUDA sees {}; ask for fewer, or for the cpu", op,
         ranks, cuda_device_count());
  }
  if (options.threads.value_or(1) < 1) fail("[{}] threads must be 1 or more", op);
  if (options.timeout.count() <= 0) fail("[{}] the timeout must be positive", op);
  return ranks;
}

/// NCCL's kernels wait for their peers, so nothing else may have to wait for them: not the loading
/// of a kernel at its first launch, nor a stream that shares a hardware queue.
void prepare_gpu_ranks() {
  os::suggest_env("CUDA_MODULE_LOADING", "EAGER");
  os::suggest_env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
}

int threads_per_rank(const RunOptions& options, const Job& job) {
  if (options.threads) return *options.threads;
  return os::get_env("OMP_NUM_THREADS") ? get_num_threads() : std::max(1, job.cores() / job.size());
}

std::string text_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

/// One rank's life, the same in a process and in a thread. Returns what it threw.
std::exception_ptr run_rank(const std::shared_ptr<Job>& job, int rank, const RunOptions& options,
                            const RankFunction& function) {
  const auto self = std::make_shared<Rank>();
  const int threads_before = get_num_threads();
  std::exception_ptr error;
  try {
    job->mark_running(rank);
    self->local_rank = rank;
    self->device = device_type(options) == DeviceType::CUDA ? Device::cuda(rank) : Device::cpu();
    set_num_threads(threads_per_rank(options, *job));
    const shm::Waiter waiter{job, rank, options.timeout,
                             job->size() * get_num_threads() <= job->cores()};
    ProcessGroup world = Group::create(self, shm::connect(waiter), rank, job->size());
    function(world);
    if (const std::exception_ptr unseen = self->close_groups()) std::rethrow_exception(unseen);
    job->mark_finished(rank);  // Before waiting for the others, who may be waiting for this rank.
    self->finish_transports();
  } catch (...) {
    error = std::current_exception();
    // Said first, since this is also what ends the waits of this rank's unfinished collectives.
    job->mark_failed(rank, "failed: " + text_of(error));
    self->close_groups();
  }
  self->groups.clear();
  set_num_threads(threads_before);
  return error;
}

}  // namespace

int run(const RunOptions& options, const RankFunction& function) {
  try {
    static std::atomic<bool> has_run = false;
    if (has_run.exchange(true)) {
      fail("[dist::run] can be called once in a process; dist::spawn can be called many times");
    }
    if (const std::optional<Assignment> assigned = take_assignment()) {
      std::exit(run_rank(assigned->job, assigned->rank, options, function) ? 1 : 0);
    }
    refuse_launchers();
    const auto job = std::make_shared<Job>(rank_count("dist::run", options));
    if (job->size() > 1) {
      if (device_type(options) == DeviceType::CUDA) prepare_gpu_ranks();
      return supervise(*job);
    }
    if (const std::exception_ptr error = run_rank(job, 0, options, function)) {
      std::rethrow_exception(error);
    }
    return 0;
  } catch (...) {
    report(text_of(std::current_exception()));
    return 1;
  }
}

void spawn(const RunOptions& options, const RankFunction& function) {
  if (options.device == DeviceType::CUDA) {
    fail("[dist::spawn] thread ranks run on the CPU; use dist::run for GPUs");
  }
  RunOptions on_cpu = options;
  on_cpu.device = DeviceType::CPU;
  const auto job = std::make_shared<Job>(rank_count("dist::spawn", on_cpu));
  std::vector<std::exception_ptr> errors(job->size());
  {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < job->size() && !job->first_failed(); ++rank) {
      try {
        // Like a process, a rank starts with the seed that was set before it.
        threads.emplace_back([&, rank, generator = default_generator()] {
          default_generator() = generator;
          errors[rank] = run_rank(job, rank, on_cpu, function);
        });
      } catch (const std::system_error& error) {
        errors[rank] = std::current_exception();
        job->mark_failed(rank, error.what());
      }
    }
  }
  if (const std::optional<int> first = job->first_failed()) std::rethrow_exception(errors[*first]);
}

}  // namespace lockstep::dist
