#include <cstdio>
#include <thread>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/lane.hpp>
#include <lockstep/distributed/shm/waiter.hpp>

namespace lockstep::detail::shm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPollFor = 2ms;
constexpr auto kCheckPeersEvery = 50ms;
constexpr auto kReportStallAfter = 30s;

bool poll(const std::function<bool()>& done) {
  for (const auto give_up = Clock::now() + kPollFor; Clock::now() < give_up;) {
    for (int i = 0; i < 200; ++i) {
      if (done()) return true;
      os::spin_hint();
    }
    std::this_thread::yield();  // In case other programs have put the peer on this very core.
  }
  return false;
}

[[noreturn]] void refuse(const Call& call, const std::string& problem) {
  throw dist::CollectiveError(message("[{}] {} {}", name_of(call.kind), problem, call));
}

}  // namespace

void Waiter::require_hope(const Call& call, std::chrono::milliseconds waited,
                          const std::string& whom) const {
  if (const std::optional<int> failed = job->first_failed()) {
    job->mark_stopped(job_rank);
    refuse(call, message("rank {} has failed, which ends", *failed));
  }
  if (waited >= timeout) {
    refuse(call, message("the timeout of {} s passed while waiting for {} in",
                         std::chrono::duration<double>(timeout).count(), whom));
  }
}

void Waiter::wait(const Call& call, Doorbell& bell, const std::function<bool()>& done,
                  const std::function<std::vector<int>()>& missing) const {
  if (done() || (has_own_core && !Lane::on_helper_thread() && poll(done))) return;

  const Clock::time_point start = Clock::now();
  for (bool stall_reported = false;;) {
    const std::uint32_t seen = bell.rings;
    ++bell.sleepers;
    if (!done()) os::sleep_on(bell.rings, seen, kCheckPeersEvery);
    --bell.sleepers;
    if (done()) return;

    // A peer may do its part and then leave, so look at who has left before looking at who is
    // still missing.
    std::vector<bool> has_left(job->size());
    for (int rank = 0; rank < job->size(); ++rank) {
      has_left[rank] = job->state(rank) == Job::State::Finished;
    }
    const std::vector<int> late = missing();
    if (done()) return;
    // Everyone has come, and the last is about to say so.
    if (late.empty() && !job->first_failed()) continue;

    const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
    require_hope(call, waited, list_ranks(late));
    for (const int rank : late) {
      if (has_left[rank]) refuse(call, message("rank {} exited without taking part in", rank));
    }
    if (waited >= kReportStallAfter && !std::exchange(stall_reported, true)) {
      std::fputs(message("{}: rank {} has waited {} s for {} in {}\n", os::program_name(), job_rank,
                         kReportStallAfter.count(), list_ranks(late), call)
                     .c_str(),
                 stderr);
    }
  }
}

}  // namespace lockstep::detail::shm
