#include <atomic>
#include <cstdlib>
#include <thread>

#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/backends/net/net_transport.hpp>
#include <lockstep/distributed/backends/shm/shm_transport.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/launch/affinity.hpp>
#include <lockstep/distributed/launch/gpu_sharing.hpp>
#include <lockstep/distributed/launch/job_monitor.hpp>
#include <lockstep/distributed/launch/local_rendezvous.hpp>
#include <lockstep/distributed/launch/rank_trace.hpp>
#include <lockstep/distributed/launch/settings.hpp>
#include <lockstep/distributed/launch/supervisor.hpp>
#include <lockstep/distributed/run.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// Where one rank stands in its job, and what it has to itself.
struct Place {
  std::shared_ptr<JobStore> job;
  int rank;
  int local_rank = rank;
  int gpu = 0;
  std::string nccl_advice = {};
  int cores = job->cores() / job->size();
  std::shared_ptr<net::Network> network = nullptr;  ///< Null on shared memory.
};

void take_gpu(Place& place, GpuChoice choice, int local_size) {
  place.gpu = choice.index;
  place.nccl_advice = choice.is_shared ? share_gpu(place.rank, local_size == place.job->size())
                                       : advice_on_hidden_gpus(local_size);
  if (choice.is_shared && place.rank == 0)
    report("ranks share a GPU and take turns on it, so this run's speed means nothing");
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

std::unique_ptr<HostTransport> connect(const Place& place, const Settings& settings,
                                       const Waiter& waiter) {
  std::unique_ptr<HostTransport> host =
      place.network ? net::connect(place.network, waiter) : shm::connect(waiter);
  if (!settings.link) return host;
  if (place.rank == 0) report(message("timings are on a pretend link of {}", settings.link->text));
  return slow_down(std::move(host), *settings.link, place.job->size());
}

/// One rank's life, the same in a process and in a thread. Returns what it threw.
std::exception_ptr run_rank(const Place& place, const Settings& settings,
                            const RankFunction& function) {
  JobStore& job = *place.job;
  const auto self = std::make_shared<RankContext>();
  const int threads_before = get_num_threads();
  std::exception_ptr error;
  std::optional<RankTrace> trace;  // Written last, since that takes a while.
  try {
    job.mark_running(place.rank);
    self->local_rank = place.local_rank;
    self->nccl_advice = place.nccl_advice;
    self->device = settings.on_gpus ? Device::cuda(place.gpu) : Device::cpu();
    set_num_threads(settings.threads.value_or(std::max(1, place.cores)));
    self->overlap_pays = get_num_threads() < place.cores || place.network || settings.link;
    const Waiter waiter{place.job, place.rank, settings.timeout, get_num_threads() <= place.cores};
    ProcessGroup world =
        GroupImpl::create(self, connect(place, settings, waiter), place.rank, job.size());
    trace.emplace(world);
    function(world);
    if (const std::exception_ptr unseen = self->close_groups()) std::rethrow_exception(unseen);
    if (settings.on_gpus) check_kernels();
    job.mark_finished(place.rank);  // Before waiting for the others, who may be waiting for it.
    trace->wait_for_gpu();
    self->finish_transports();
  } catch (...) {
    error = std::current_exception();
    // Said first, since this is also what ends the waits of this rank's unfinished collectives.
    job.mark_failed(place.rank, "failed: " + text_of(error));
    self->close_groups();
  }
  self->groups.clear();
  set_num_threads(threads_before);
  return error;
}

/// For a rank that is a whole process, and is not a launcher's.
std::exception_ptr run_here(const Place& place, const Settings& settings,
                            const RankFunction& function) {
  const RankSignals signals(place.job, place.rank, RankSignals::Otherwise::AsBefore);
  return run_rank(place, settings, function);
}

int join(const LaunchInfo& launch, const Settings& settings, bool on_mpi,
         const RankFunction& function) {
  LocalRendezvous meeting(launch, settings.timeout);
  Place place{meeting.job(), launch.rank, launch.local_rank};
  int exit_code = 0;
  {
    JobMonitor watcher(place.job, launch, settings.timeout);
    try {
      if (const std::vector<JobStore::RankResources> host = meeting.wait_for_all(); !host.empty()) {
        const JobStore::RankResources& own = place.job->slot(launch.rank).allotment;
        // Before MPI has threads that may read the environment.
        if (settings.on_gpus)
          take_gpu(place, gpu_for(own, host, cuda_device_count()), launch.local_size);
        if (on_mpi) place.network = net::start(launch);
        watcher.note_started(place.network);
        place.cores = cores_for(own, host, os::cgroup_core_limit());
        run_rank(place, settings, function);
      }
    } catch (...) {
      place.job->mark_failed(launch.rank, "failed: " + text_of(std::current_exception()));
    }
    exit_code = watcher.finish();
  }
  if (place.network && !place.job->first_failed()) place.network->shut_down();
  return exit_code;
}

}  // namespace

int run(const RunOptions& options, const RankFunction& function) {
  try {
    static std::atomic<bool> has_run = false;
    stop_tracing_outside_ranks();
    if (has_run.exchange(true)) {
      fail("[dist::run] can be called once in a process; dist::spawn can be called many times");
    }
    if (const std::optional<Assignment> assigned = take_assignment()) {
      const Settings settings("dist::run", options, std::nullopt);
      Place place{assigned->job, assigned->rank};
      if (const int ranks = place.job->size(); settings.on_gpus)
        take_gpu(place, {place.rank % cuda_device_count(), ranks > cuda_device_count()}, ranks);
      std::exit(run_here(place, settings, function) ? 1 : 0);
    }
    const std::optional<LaunchInfo> launch = find_launch();
    const Settings settings("dist::run", options, launch);
    const bool on_mpi = uses_mpi(settings, launch);
    if (launch) return join(*launch, settings, on_mpi, function);

    const auto job = std::make_shared<JobStore>(settings.ranks);
    if (job->size() > 1) {
      if (settings.on_gpus) prepare_gpu_ranks();
      return supervise(*job);
    }
    if (const std::exception_ptr error = run_here({job, 0}, settings, function)) {
      std::rethrow_exception(error);
    }
    return job->stop_signal() != 0 ? report_stop(job->stop_signal()) : 0;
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
  const Settings settings("dist::spawn", on_cpu, std::nullopt);
  const auto job = std::make_shared<JobStore>(settings.ranks);
  std::vector<std::exception_ptr> errors(job->size());
  {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < job->size() && !job->first_failed(); ++rank) {
      try {
        // Like a process, a rank starts with the seed that was set before it.
        threads.emplace_back([&, rank, generator = default_generator()] {
          default_generator() = generator;
          errors[rank] = run_rank({job, rank}, settings, function);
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
