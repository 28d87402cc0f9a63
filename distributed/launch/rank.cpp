// Starts and ends one rank, and chooses its backends.

#include <lockstep/autograd/step_count.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/backends/nccl/launch_lock.hpp>
#include <lockstep/distributed/backends/nccl/nccl_transport.hpp>
#include <lockstep/distributed/backends/net/net_transport.hpp>
#include <lockstep/distributed/backends/shm/shm_transport.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/solo_transport.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>
#include <lockstep/distributed/graph/deferring_transport.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/launch/rank.hpp>

namespace lockstep::detail {

Rank::Rank(std::shared_ptr<JobStore> job, int rank)
    : job(std::move(job)),
      rank(rank),
      context_(std::make_shared<RankContext>()),
      threads_before_(get_num_threads()) {}

void Rank::assign_gpu(GpuChoice choice, int local_size) {
  gpu_ = choice.index;
  nccl_advice_ = choice.is_shared ? share_gpu(rank, local_size == job->size())
                                  : advice_on_hidden_gpus(local_size);
  if (choice.is_shared && rank == 0)
    report("ranks share a GPU and take turns on it, so this run's speed means nothing");
}

/// Chooses the transports that this rank's groups will use, and returns the group of the whole job.
dist::ProcessGroup Rank::connect_world(const Settings& settings) {
  context_->backend_name = network ? network->name() : "shared memory";
  if (network) context_->hosts = network->hosts();
  context_->may_follow_lost_ranks = may_follow_lost_ranks;
  context_->restarter = restarter;
  if (settings.link) {
    context_->backend_name += ", slowed to " + settings.link->text;
    if (rank == 0) report(message("timings are on a simulated link of {}", settings.link->text));
  }
  context_->connect_cpu = [link = settings.link](ControlChannel& control) {
    return link ? slow_down(control.connect_cpu(), control, *link) : control.connect_cpu();
  };
  context_->connect_device = [advice =
                                  nccl_advice_](GroupImpl& group) -> std::unique_ptr<Transport> {
    const Device device = group.owner().device;
    // A group of one only copies, and graph capture defers those copies like any other kernel.
    if (group.size() == 1) return std::make_unique<SoloTransport>(device);
    return make_deferring_transport(group, nccl::connect(group.control(), device, advice));
  };
  context_->lock_devices = nccl::acquire_launch_lock;
  const Waiter waiter{job, rank, settings.timeout, get_num_threads() <= cores};
  return GroupImpl::create(context_,
                           network ? net::connect(network, waiter) : shm::connect(waiter));
}

dist::ProcessGroup& Rank::start(const Settings& settings) {
  job->mark_running(rank);
  context_->local_rank = local_rank;
  context_->device = settings.on_gpus ? Device::cuda(gpu_) : Device::cpu();
  set_num_threads(settings.threads.value_or(std::max(1, cores)));
  context_->can_overlap = get_num_threads() < cores || network || settings.link;
  dist::ProcessGroup& world = world_.emplace(connect_world(settings));
  trace.start(world, job, network);
  return world;
}

std::exception_ptr Rank::end(std::exception_ptr error) {
  job->slot(rank).failed_step = step_count();
  try {
    if (error) std::rethrow_exception(error);
    if (const std::exception_ptr unseen = context_->close_groups()) std::rethrow_exception(unseen);
    if (!context_->device.is_cpu()) check_kernels();
    // Mark this before the waits below. A rank that still expects this one in a collective then
    // gets an error, instead of both waiting.
    job->mark_finished(rank, DriftCheck::take_final_checksums());
    trace.wait_for_gpu();
    context_->finish_transports();
  } catch (...) {
    error = std::current_exception();
    // Mark the failure first, because that also ends the waits of this rank's unfinished
    // collectives.
    record_error(*job, rank, error);
    context_->close_groups();
  }
  world_.reset();
  context_->groups.clear();
  set_num_threads(threads_before_);
  // Write the trace last, because that is slow. If the rank has failed, that error is the cause.
  try {
    trace.finish();
  } catch (...) {
    if (!error) error = std::current_exception();
    record_error(*job, rank, error);
  }
  return error;
}

}  // namespace lockstep::detail
