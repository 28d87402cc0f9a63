// Starts or joins the ranks of a job, and chooses their backends.

#include <atomic>
#include <cstdlib>
#include <thread>

#include <lockstep/core/exception_text.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/backends/nccl/launch_lock.hpp>
#include <lockstep/distributed/backends/nccl/nccl_transport.hpp>
#include <lockstep/distributed/backends/net/net_transport.hpp>
#include <lockstep/distributed/backends/shm/shm_transport.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/solo_transport.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>
#include <lockstep/distributed/graph/deferring_transport.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/final_drift_check.hpp>
#include <lockstep/distributed/launch/affinity.hpp>
#include <lockstep/distributed/launch/job_monitor.hpp>
#include <lockstep/distributed/launch/local_rendezvous.hpp>
#include <lockstep/distributed/launch/rank_trace.hpp>
#include <lockstep/distributed/launch/settings.hpp>
#include <lockstep/distributed/launch/supervisor.hpp>
#include <lockstep/distributed/run.hpp>
#include <lockstep/nn/stale_modules.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// One rank's place in its job, and the resources that it gets.
struct RankSetup {
  std::shared_ptr<JobStore> job;
  int rank;
  int local_rank = rank;
  int gpu = 0;
  std::string nccl_advice = {};
  int cores = job->cores() / job->size();
  std::shared_ptr<net::Network> network = nullptr;  ///< Null if the job uses shared memory.
  std::unique_ptr<RankTrace> trace = std::make_unique<RankTrace>();
};

void assign_gpu(RankSetup& setup, GpuChoice choice, int local_size) {
  setup.gpu = choice.index;
  setup.nccl_advice = choice.is_shared ? share_gpu(setup.rank, local_size == setup.job->size())
                                       : advice_on_hidden_gpus(local_size);
  if (choice.is_shared && setup.rank == 0)
    report("ranks share a GPU and take turns on it, so this run's speed means nothing");
}

/// Returns a function that calls `function`, and then fails if some of its output was lost. Only a
/// rank itself can check that, and the program's code after `dist::run` does not run there.
RankFunction with_stdout_checked(const RankFunction& function) {
  return [&function](ProcessGroup& world) {
    function(world);
    try {
      os::flush_stdout("dist::run");
    } catch (const Error&) {
      if (!RankSignals::is_stopping()) throw;
    }
  };
}

/// Chooses the transports that this rank's groups will use, and returns the group of the whole job.
ProcessGroup connect_world(const std::shared_ptr<RankContext>& context, const RankSetup& setup,
                           const Settings& settings) {
  context->backend_name = setup.network ? "mpi" : "shared memory";
  if (settings.link) {
    context->backend_name += ", slowed to " + settings.link->text;
    if (setup.rank == 0)
      report(message("timings are on a simulated link of {}", settings.link->text));
  }
  context->connect_cpu = [link = settings.link](ControlChannel& control) {
    return link ? slow_down(control.connect_cpu(), control, *link) : control.connect_cpu();
  };
  context->connect_device =
      [advice = setup.nccl_advice](GroupImpl& group) -> std::unique_ptr<Transport> {
    const Device device = group.owner().device;
    // A group of one only copies, and graph capture defers those copies like any other kernel.
    if (group.size() == 1) return std::make_unique<SoloTransport>(device);
    return make_deferring_transport(group, nccl::connect(group.control(), device, advice));
  };
  context->lock_devices = nccl::acquire_launch_lock;
  const Waiter waiter{setup.job, setup.rank, settings.timeout, get_num_threads() <= setup.cores};
  return GroupImpl::create(
      context, setup.network ? net::connect(setup.network, waiter) : shm::connect(waiter));
}

/// Runs one rank from start to end, in a process or in a thread. Returns the exception that it
/// threw, or null.
std::exception_ptr run_rank(const RankSetup& setup, const Settings& settings,
                            const RankFunction& function) {
  JobStore& job = *setup.job;
  const auto context = std::make_shared<RankContext>();
  const int threads_before = get_num_threads();
  std::exception_ptr error;
  try {
    job.mark_running(setup.rank);
    context->local_rank = setup.local_rank;
    context->device = settings.on_gpus ? Device::cuda(setup.gpu) : Device::cpu();
    set_num_threads(settings.threads.value_or(std::max(1, setup.cores)));
    context->can_overlap = get_num_threads() < setup.cores || setup.network || settings.link;
    ProcessGroup world = connect_world(context, setup, settings);
    setup.trace->start(world);
    function(world);
    if (const std::exception_ptr unseen = context->close_groups()) std::rethrow_exception(unseen);
    if (settings.on_gpus) check_kernels();
    // Mark this before the waits below. A rank that still expects this one in a collective then
    // gets an error, instead of both waiting.
    job.mark_finished(setup.rank, DriftCheck::take_final_checksums());
    setup.trace->wait_for_gpu();
    context->finish_transports();
  } catch (...) {
    error = std::current_exception();
    // Mark the failure first, because that also ends the waits of this rank's unfinished
    // collectives.
    record_error(job, setup.rank, error);
    context->close_groups();
  }
  context->groups.clear();
  set_num_threads(threads_before);
  // Write the trace last, because that is slow. If the rank has failed, that error is the cause.
  try {
    setup.trace->finish();
  } catch (...) {
    if (!error) error = std::current_exception();
    record_error(job, setup.rank, error);
  }
  return error;
}

/// Runs a rank that is a process of its own and was not started by a launcher.
std::exception_ptr run_process_rank(const RankSetup& setup, const Settings& settings,
                                    const RankFunction& function) {
  using enum RankSignals::Fallback;
  const std::jthread writer = has_trace_file() ? setup.trace->write_on_signal() : std::jthread();
  const RankSignals signals(setup.job, setup.rank, writer.joinable() ? Record : PreviousAction);
  return run_rank(setup, settings, with_stdout_checked(function));
}

/// Runs this process as one rank of a launcher's job, and returns its exit code.
int join_launched_job(const LaunchInfo& launch, const Settings& settings, bool on_mpi,
                      const RankFunction& function) {
  LocalRendezvous rendezvous(launch, settings.timeout);
  RankSetup setup{rendezvous.job(), launch.rank, launch.local_rank};
  int exit_code = 0;
  {
    JobMonitor monitor(setup.job, launch, settings.timeout, *setup.trace);
    try {
      if (const std::vector<JobStore::RankResources> host = rendezvous.wait_for_all();
          !host.empty()) {
        const JobStore::RankResources& own = setup.job->slot(launch.rank).resources;
        // This may set environment variables, so do it before MPI starts threads that read them.
        if (settings.on_gpus)
          assign_gpu(setup, gpu_for(own, host, cuda_device_count()), launch.local_size);
        if (on_mpi) setup.network = net::start(launch);
        monitor.mark_started(setup.network);
        setup.cores = cores_for(own, host, os::cgroup_core_limit());
        run_rank(setup, settings, with_stdout_checked(function));
      }
    } catch (...) {
      record_error(*setup.job, launch.rank, std::current_exception());
    }
    exit_code = monitor.finish();
  }
  if (setup.network && !setup.job->first_failed()) setup.network->shut_down();
  return exit_code;
}

}  // namespace

int run(const RunOptions& options, const RankFunction& function) {
  try {
    static std::atomic<bool> has_run = false;
    os::reserve_standard_descriptors();
    stop_tracing_outside_ranks();
    if (has_run.exchange(true)) {
      fail("[dist::run] can be called once in a process; dist::spawn can be called many times");
    }
    if (const std::optional<Assignment> assigned = take_assignment()) {
      const Settings settings("dist::run", options, std::nullopt);
      RankSetup setup{assigned->job, assigned->rank};
      if (const int ranks = setup.job->size(); settings.on_gpus)
        assign_gpu(setup, {setup.rank % cuda_device_count(), ranks > cuda_device_count()}, ranks);
      const TensorsBeforeJob tensors;
      const std::exception_ptr error = run_process_rank(setup, settings, function);
      if (setup.rank == 0) tensors.record_changes(setup.job->changed_tensors());
      std::exit(error ? 1 : 0);
    }
    const std::optional<LaunchInfo> launch = find_launch();
    const Settings settings("dist::run", options, launch);
    const bool on_mpi = uses_mpi(settings, launch);
    if (launch) return join_launched_job(*launch, settings, on_mpi, function);

    const auto job = std::make_shared<JobStore>(settings.ranks);
    if (job->size() > 1) {
      if (settings.on_gpus) prepare_gpu_ranks();
      const TensorsBeforeJob tensors;
      const int exit_code = supervise(*job);
      tensors.mark_stale(job->changed_tensors());
      return exit_code;
    }
    if (const std::exception_ptr error = run_process_rank({job, 0}, settings, function)) {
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
  os::reserve_standard_descriptors();
  RunOptions on_cpu = options;
  on_cpu.device = DeviceType::CPU;
  const Settings settings("dist::spawn", on_cpu, std::nullopt);
  const auto job = std::make_shared<JobStore>(settings.ranks);
  std::vector<std::exception_ptr> errors(job->size());
  {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < job->size() && !job->first_failed(); ++rank) {
      try {
        // Each thread rank starts with a copy of the caller's generator, as a process rank would.
        threads.emplace_back([&, rank, generator = default_generator()] {
          default_generator() = generator;
          errors[rank] = run_rank({job, rank}, settings, function);
        });
      } catch (...) {
        errors[rank] = std::current_exception();
        record_error(*job, rank, errors[rank]);
      }
    }
  }
  if (const std::optional<int> first = job->first_failed()) std::rethrow_exception(errors[*first]);
  if (const std::optional<std::string> drift = check_final_drift(*job))
    throw CollectiveError(*drift);
}

}  // namespace lockstep::dist
