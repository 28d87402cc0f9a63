#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/launch/meeting.hpp>
#include <lockstep/distributed/launch/placement.hpp>

namespace lockstep::detail {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kPollEvery{2};

}  // namespace

Meeting::Meeting(const Launch& launch, std::chrono::milliseconds timeout)
    : local_size_(launch.local_size) {
  const std::string name =
      message("lockstep-{}-{:x}", os::user_id(), std::hash<std::string>()(launch.identity));
  for (const Clock::time_point start = Clock::now(); !job_;) {
    handover_ = os::Handover::open(name);
    if (handover_) {
      job_ = std::make_shared<Job>(launch.size);
    } else if (const std::optional<int> descriptor = os::Handover::fetch(name)) {
      job_ = std::make_shared<Job>(Job::Inherited{*descriptor});
    } else if (std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start) > timeout) {
      fail("[dist::run] the timeout passed, and the first rank on this host has not answered");
    } else {
      std::this_thread::sleep_for(kPollEvery);
    }
  }
  Job::Seat& seat = job_->seat(launch.rank);
  if (job_->size() != launch.size || seat.is_here || !job_->memory().hold(launch.rank)) {
    fail(
        "[dist::run] the job at{} has {} ranks, and no place for this one; give each job its own "
        "MASTER_PORT and each task its own rank; the variables are {}",
        launch.identity, job_->size(), launch.variables);
  }
  seat.allotment = own_allotment(launch.local_rank);
  job_->mark_running(launch.rank);
  seat.is_here = true;
}

std::vector<Job::Allotment> Meeting::wait_for_all() {
  while (true) {
    if (handover_) handover_->serve(job_->memory().descriptor());
    std::vector<Job::Allotment> here;
    for (int rank = 0; rank < job_->size(); ++rank) {
      if (job_->seat(rank).is_here) here.push_back(job_->seat(rank).allotment);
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
