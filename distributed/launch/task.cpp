#include <set>

#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/launch/task.hpp>

namespace lockstep::detail {

Task::Task(Settings settings, std::shared_ptr<JobStore> job, int rank)
    : settings_(std::move(settings)), rank_(std::move(job), rank) {
  if (const int ranks = rank_.job->size(); settings_.on_gpus && ranks > 1)
    rank_.assign_gpu({rank % cuda_device_count(), ranks > cuda_device_count()}, ranks);
  using enum RankSignals::Fallback;
  if (has_trace_file()) trace_writer_ = rank_.trace.write_on_signal();
  signals_.emplace(rank_.job, rank, trace_writer_.joinable() ? Record : PreviousAction);
}

Task::Task(Settings settings, const LaunchInfo& launch)
    : settings_(std::move(settings)),
      launch_(launch),
      is_on_mpi_(uses_mpi(settings_, launch)),
      rendezvous_(std::in_place, launch, settings_.timeout),
      rank_(rendezvous_->job(), launch.rank),
      monitor_(std::in_place, rank_.job, launch, settings_.timeout, rank_.trace) {}

/// Waits for the job's other tasks on this host, takes a share of its cores and GPUs, and connects
/// to the other hosts. Returns false if a rank fails first.
bool Task::share_host() {
  const std::vector<JobStore::RankResources> host = rendezvous_->wait_for_all();
  if (host.empty()) return false;
  const JobStore::RankResources& own = job().slot(rank_.rank).resources;
  rank_.local_rank = launch_->local_rank;
  rank_.cores = cores_for(own, host, os::cgroup_core_limit());
  std::optional<GpuChoice> gpu;
  if (settings_.on_gpus) gpu = gpu_for(own, host, cuda_device_count());

  // The launcher's other tasks on this host need cores too, and may run a job of their own.
  if (const auto& caller = launch_->communicator; caller && caller->host_size > std::ssize(host)) {
    rank_.cores = std::min(rank_.cores, static_cast<int>(own.cores.count()) / caller->host_size);
    std::set<int> gpus;
    for (const JobStore::RankResources& task : host) {
      if (gpu) gpus.insert(task.local_rank % cuda_device_count());
    }
    if (gpu && gpus.size() == host.size()) gpu->index = own.local_rank % cuda_device_count();
  }
  // This may set environment variables, so do it before MPI starts threads that read them.
  if (gpu) rank_.assign_gpu(*gpu, launch_->local_size);
  if (is_on_mpi_) rank_.network = net::start(*launch_);
  monitor_->mark_started(rank_.network);
  return true;
}

dist::ProcessGroup* Task::start() {
  if (launch_ && !share_host()) return nullptr;
  has_started_ = true;
  return &rank_.start(settings_);
}

Task::Outcome Task::end(std::exception_ptr error) {
  if (has_started_) {
    error = rank_.end(error);
  } else if (error) {
    record_error(job(), rank_.rank, error);
  }
  if (!monitor_) return {error, error ? 1 : 0};
  const int exit_code = monitor_->finish();
  monitor_.reset();
  if (rank_.network && !job().first_failed()) rank_.network->shut_down();
  return {error, exit_code};
}

}  // namespace lockstep::detail
