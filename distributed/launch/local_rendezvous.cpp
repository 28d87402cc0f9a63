#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/launch/affinity.hpp>
#include <lockstep/distributed/launch/local_rendezvous.hpp>

namespace lockstep::detail {
namespace {

constexpr std::chrono::milliseconds kPollEvery{2};

}  // namespace

LocalRendezvous::LocalRendezvous(const LaunchInfo& launch, bool on_gpus,
                                 std::chrono::milliseconds timeout)
    : local_size_(launch.local_size) {
  const std::string name =
      message("lockstep-{}-{:x}", os::user_id(), std::hash<std::string>()(launch.identity));
  for (const Clock::time_point start = Clock::now(); !job_;) {
    fd_server_ = os::FdServer::open(name);
    if (fd_server_) {
      job_ = std::make_shared<JobStore>(launch.size);
    } else if (const std::optional<int> descriptor = os::FdServer::fetch(name)) {
      job_ = std::make_shared<JobStore>(JobStore::Inherited{*descriptor});
      // The store may be that of an attempt in which this rank has died, and which is about to end.
      if (launch.may_be_restarted && job_->size() == launch.size &&
          job_->slot(launch.rank).is_local && !job_->memory().is_held_by_another(launch.rank))
        job_.reset();
    } else if (std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start) > timeout) {
      fail("[{}] the timeout passed, and the first rank on this host has not answered", launch.op);
    } else {
      std::this_thread::sleep_for(kPollEvery);
    }
  }
  if (job_->size() != launch.size || job_->slot(launch.rank).is_local ||
      !job_->memory().hold(launch.rank)) {
    fail(
        "[{}] the job at{} has {} ranks, and no place for this one; give each job its own "
        "MASTER_PORT and each task its own rank; the variables are {}",
        launch.op, launch.identity, job_->size(), launch.variables);
  }
  JobStore::RankSlot& slot = job_->slot(launch.rank);
  slot.resources = own_resources(
      launch.communicator ? launch.communicator->host_rank : launch.local_rank, on_gpus);
  job_->mark_running(launch.rank);
  slot.is_local = true;
}

std::vector<JobStore::RankResources> LocalRendezvous::wait_for_all() {
  while (true) {
    if (fd_server_) fd_server_->serve(job_->memory().descriptor());
    std::vector<JobStore::RankResources> local;
    for (int rank = 0; rank < job_->size(); ++rank) {
      if (job_->slot(rank).is_local) local.push_back(job_->slot(rank).resources);
    }
    if (std::ssize(local) >= local_size_) {
      fd_server_.reset();
      return local;
    }
    if (job_->first_failed()) return {};
    std::this_thread::sleep_for(kPollEvery);
  }
}

}  // namespace lockstep::detail
