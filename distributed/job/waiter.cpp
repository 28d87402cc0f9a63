#include <algorithm>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/work_queue.hpp>
#include <lockstep/distributed/job/deadlock.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPollFor = 2ms;
constexpr auto kCheckPeersEvery = 50ms;
constexpr auto kLongestSleep = 2ms;
constexpr auto kLongestGap = 500ms;
/// Over a network, the news that a rank has left can overtake the last bytes that it sent.
constexpr auto kLastBytesWithin = 500ms;

double seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

bool spin(const Waiter::Condition& done, int tries) {
  for (int i = 0; i < tries; ++i) {
    if (done()) return true;
    os::spin_hint();
  }
  return false;
}

bool poll(const Waiter& waiter, const Waiter::Condition& done, int tries_per_yield) {
  // A helper thread has its rank's core only while the rank waits for it.
  if (!waiter.has_own_core || (WorkQueue::on_helper_thread() && !WorkQueue::helper_is_awaited()))
    return done();
  if (spin(done, tries_per_yield)) return true;  // Most waits are shorter than reading the clock.
  for (const auto deadline = Clock::now() + kPollFor; Clock::now() < deadline;) {
    std::this_thread::yield();  // In case other programs have put the peer on this very core.
    if (spin(done, tries_per_yield)) return true;
  }
  return false;
}

[[noreturn]] void throw_wait_error(const CollectiveDesc& desc, const std::string& problem) {
  throw dist::CollectiveError(message("[{}] {} {}", name_of(desc.kind), problem, desc));
}

void check_failure_and_timeout(const Waiter& waiter, const CollectiveDesc& desc,
                               std::chrono::milliseconds waited, const std::string& whom) {
  if (const std::optional<int> failed = waiter.job->first_failed()) {
    waiter.job->mark_stopped(waiter.job_rank);
    throw_wait_error(desc, message("rank {} has failed, which ends", *failed));
  }
  if (waited >= waiter.timeout) {
    throw_wait_error(desc, message("the timeout of {} s passed while waiting for {} in",
                                   seconds(waiter.timeout), whom));
  }
}

/// One wait that has not ended at once.
class LongWait {
 public:
  LongWait(const Waiter& waiter, const CollectiveDesc& desc, Clock::duration last_bytes_within)
      : waiter_(waiter), call_(desc), last_bytes_within_(last_bytes_within) {}

  Clock::duration waited() const { return Clock::now() - start_; }

  /// Returns the ranks that are late, or throws if waiting for them is of no use.
  std::vector<int> check_peers(const Waiter::Condition& done, const Waiter::Missing& missing) {
    // A peer may do its part and then leave, so look at who has left before looking at who is
    // still missing.
    const JobStore& job = *waiter_.job;
    const Clock::time_point now = Clock::now();
    // Time in which this process did not run, as when the whole job was suspended, does not count.
    if (now - last_check_ > kLongestGap) start_ += now - last_check_ - kLongestGap;
    last_check_ = now;
    for (int rank = 0; rank < job.size(); ++rank) {
      if (job.state(rank) == JobStore::State::Finished) left_at_.try_emplace(rank, now);
    }
    std::vector<int> late = missing();
    // If nobody is late, the last rank to come is about to say so.
    if (done() || (late.empty() && !job.first_failed())) return {};

    const auto so_far = std::chrono::duration_cast<std::chrono::milliseconds>(now - start_);
    check_failure_and_timeout(waiter_, call_, so_far, list_ranks(late));
    for (const int rank : late) {
      if (left_at_.contains(rank) && now - left_at_[rank] >= last_bytes_within_) {
        throw_wait_error(call_, message("rank {} exited without taking part in", rank));
      }
    }
    if (so_far >= warn_after(waiter_.timeout) && !std::exchange(reported_, true)) {
      report(message("rank {} has waited {} s for {} in {}", waiter_.job_rank,
                     seconds(warn_after(waiter_.timeout)), list_ranks(late), call_));
    }
    return late;
  }

 private:
  const Waiter& waiter_;
  const CollectiveDesc& call_;
  Clock::duration last_bytes_within_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_check_ = start_;
  std::map<int, Clock::time_point> left_at_;
  bool reported_ = false;
};

}  // namespace

std::chrono::milliseconds warn_after(std::chrono::milliseconds timeout) {
  return std::min<std::chrono::milliseconds>(30s, timeout / 2);
}

void Waiter::check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const {
  DeadlockWatch::record_activity(*job, job_rank);
  check_failure_and_timeout(*this, desc, waited, "the GPUs");
}

void Waiter::wait(const CollectiveDesc& desc, Doorbell& bell, const Condition& done,
                  const Missing& missing) const {
  if (poll(*this, done, 200)) return;

  LongWait long_wait(*this, desc, 0s);
  std::optional<DeadlockWatch> deadlock;
  while (true) {
    const std::uint32_t seen = bell.rings;
    ++bell.sleepers;
    if (!done()) os::sleep_on(bell.rings, seen, kCheckPeersEvery);
    --bell.sleepers;
    if (done()) return;

    const std::vector<int> late = long_wait.check_peers(done, missing);
    // While only a helper thread waits, its rank may yet make the call that the others wait for.
    if (late.empty() ||
        (std::this_thread::get_id() != rank_thread && !WorkQueue::helper_is_awaited()))
      continue;
    if (!deadlock) deadlock.emplace(*job, job_rank, desc);
    deadlock->check(late);
  }
}

void Waiter::wait_polling(const CollectiveDesc& desc, const Condition& done,
                          const Missing& missing) const {
  if (poll(*this, done, 4)) return;

  LongWait long_wait(*this, desc, kLastBytesWithin);
  for (Clock::duration next_check = kCheckPeersEvery; !done();) {
    const Clock::duration waited = long_wait.waited();
    // A nap adds at most an eighth to the wait.
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 8, 1us, kLongestSleep));
    if (waited < next_check) continue;
    long_wait.check_peers(done, missing);
    next_check = long_wait.waited() + kCheckPeersEvery;
  }
}

}  // namespace lockstep::detail
