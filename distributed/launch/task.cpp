#include <set>

#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/core/os/tcp.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/backends/net/heartbeat_link.hpp>
#include <lockstep/distributed/backends/net/mpi_network.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/launch/task.hpp>

namespace lockstep::detail {

Task::Task(Settings settings, std::shared_ptr<JobStore> job, int rank)
    : settings_(std::move(settings)), rank_(std::move(job), rank) {
  if (const int ranks = rank_.job->size(); settings_.on_gpus && ranks > 1)
    rank_.assign_gpu({rank % cuda_device_count(), ranks > cuda_device_count()}, ranks);
  if (settings_.max_restarts > 0) rank_.restarter = os::identity_of(os::parent_process_id());
  using enum RankSignals::Fallback;
  if (has_trace_file()) trace_writer_ = rank_.trace.write_on_signal();
  signals_.emplace(rank_.job, rank, trace_writer_.joinable() ? Record : PreviousAction);
}

Task::Task(Settings settings, const LaunchInfo& launch, const std::shared_ptr<JobStore>& supervisor)
    : settings_(std::move(settings)),
      traffic_(choose_traffic(settings_, launch)),
      meeting_(traffic_ == Traffic::Ucx ? rendezvous::meet(launch, settings_.timeout)
                                        : rendezvous::Meeting{launch, nullptr, nullptr}),
      rendezvous_(std::in_place, meeting_->launch, settings_.on_gpus, local_timeout()),
      rank_(rendezvous_->job(), launch.rank),
      monitor_(std::in_place, rank_.job, meeting_->launch, local_timeout(), rank_.trace,
               supervisor) {
  if (!launch.may_be_restarted) return;
  rank_.may_follow_lost_ranks = true;
  rank_.restarter = os::identity_of(supervisor ? os::parent_process_id() : launch.process);
}

std::unique_ptr<Task> Task::assigned(const char* op, const dist::RunOptions& options,
                                     const Assignment& assignment) {
  if (assignment.rank != Assignment::kLaunchersTask)
    return std::make_unique<Task>(Settings(op, options, std::nullopt), assignment.job,
                                  assignment.rank);
  take_over_parents_task();
  LaunchInfo launch = find_launch(op).value();
  launch.may_be_restarted = true;
  return std::make_unique<Task>(Settings(op, options, launch), launch, assignment.job);
}

/// Returns how long to wait for the other tasks on this host. After a rendezvous of all hosts they
/// are known to be running, so one that does not come soon has died.
std::chrono::milliseconds Task::local_timeout() const {
  if (traffic_ != Traffic::Ucx) return settings_.timeout;
  return std::min<std::chrono::milliseconds>(settings_.timeout, os::TcpStream::kSilenceLimit);
}

/// Waits for the job's other tasks on this host, and takes a share of its cores and GPUs.
/// Returns false if a rank fails first.
bool Task::share_host() {
  const std::vector<JobStore::RankResources> host = rendezvous_->wait_for_all();
  if (host.empty()) return false;
  const JobStore::RankResources& own = job().slot(rank_.rank).resources;
  const LaunchInfo& launch = meeting_->launch;
  rank_.local_rank = launch.local_rank;
  rank_.cores = cores_for(own, host, os::cgroup_core_limit());
  std::optional<GpuChoice> gpu;
  if (settings_.on_gpus) gpu = gpu_for(own, host);

  // The launcher's other tasks on this host need cores too, and may run a job of their own.
  if (const auto& caller = launch.communicator; caller && caller->host_size > std::ssize(host)) {
    rank_.cores = std::min(rank_.cores, static_cast<int>(own.cores.count()) / caller->host_size);
    std::set<int> gpus;
    for (const JobStore::RankResources& task : host) {
      if (gpu) gpus.insert(task.local_rank % cuda_device_count());
    }
    if (gpu && gpus.size() == host.size()) gpu->index = own.local_rank % cuda_device_count();
  }
  // This may set environment variables, so do it before MPI starts threads that read them.
  if (gpu) rank_.assign_gpu(*gpu, launch.local_size);
  return true;
}

void Task::connect_hosts() {
  auto& [launch, network, status_link, port] = *meeting_;
  if (traffic_ == Traffic::Mpi) {
    int host = 0;
    while (!job().slot(host).is_local) ++host;
    network = net::start_mpi(launch, host);
    if (host == launch.rank) status_link = net::make_heartbeat_link(network, host);
  }
  rank_.network = network;
  monitor_->mark_started(network, std::move(status_link));
}

dist::ProcessGroup* Task::start() {
  if (meeting_) {
    if (!share_host()) return nullptr;
    connect_hosts();
  }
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
