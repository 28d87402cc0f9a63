#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/launch/affinity.hpp>
#include <lockstep/distributed/launch/local_rendezvous.hpp>

namespace lockstep::detail {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kPollEvery{2};

}  // namespace

LocalRendezvous::LocalRendezvous(const LaunchInfo& launch, std::chrono::milliseconds timeout)
    : local_size_(launch.local_size) {
  const std::string name =
      message("lockstep-{}-{:x}", os::user_id(), std::hash<std::string>()(launch.identity));
  for (const Clock::time_point start = Clock::now(); !job_;) {
    handover_ = os::FdServer::open(name);
    if (handover_) {
      job_ = std::make_shared<JobStore>(launch.size);
    } else if (const std::optional<int> descriptor = os::FdServer::fetch(name)) {
      job_ = std::make_shared<JobStore>(JobStore::Inherited{*descriptor});
    } else if (std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start) > timeout) {
      fail("[dist::run] the timeout passed, and the first rank on this host has not answered");
    } else {
      std::this_thread::sleep_for(kPollEvery);
    }
  }
  JobStore::RankSlot& slot = job_->slot(launch.rank);
  if (job_->size() != launch.size || slot.is_here || !job_->memory().hold(launch.rank)) {
    fail(
        "[dist::run] the job at{} has {} ranks, and no place for this one; give each job its own "
        "MASTER_PORT and each task its own rank; the variables are {}",
        launch.identity, job_->size(), launch.variables);
  }
  slot.allotment = own_allotment(launch.local_rank);
  job_->mark_running(launch.rank);
  slot.is_here = true;
}

std::vector<JobStore::RankResources> LocalRendezvous::wait_for_all() {
  while (true) {
    if (handover_) handover_->serve(job_->memory().descriptor());
    std::vector<JobStore::RankResources> here;
    for (int rank = 0; rank < job_->size(); ++rank) {
      if (job_->slot(rank).is_here) here.push_back(job_->slot(rank).allotment);
    }
    if (std::ssize(here) >= local_size_) {
      handover_.reset();
      return here;
    }
    if (job_->first_failed()) return {};
    std::this_thread::sleep_for(kPollEvery);
  }
}

}  // namespace lockstep::detail
