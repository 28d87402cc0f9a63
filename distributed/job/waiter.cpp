#include <algorithm>
#include <set>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/work_queue.hpp>
#include <lockstep/distributed/job/deadlock.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollFor = 2ms;
constexpr auto kCheckPeersEvery = 50ms;
constexpr auto kLongestSleep = 2ms;
constexpr auto kLongestGap = 500ms;
/// How long to keep waiting for a rank that has exited. Over a network, its final status can arrive
/// before the last small message that it sent.
constexpr auto kLastBytesWithin = 3s;

bool spin(const Waiter::Condition& done, int tries) {
  for (int i = 0; i < tries; ++i) {
    if (done()) return true;
    os::spin_hint();
  }
  return false;
}

/// Busy-waits for a short time if this thread has a core to itself. Returns true if `done` became
/// true.
bool poll(const Waiter& waiter, const Waiter::Condition& done, int tries_per_yield) {
  // A helper thread shares its rank's core, so it may spin only while the rank is waiting for it.
  if (!waiter.has_own_core || (WorkQueue::on_helper_thread() && !WorkQueue::helper_is_awaited()))
    return done();
  // Spin before reading the clock, because most waits are shorter than that read.
  if (spin(done, tries_per_yield)) return true;
  for (const auto deadline = Clock::now() + kPollFor; Clock::now() < deadline;) {
    std::this_thread::yield();  // Yield, in case the peer has been scheduled on this same core.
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
                                   in_seconds(waiter.timeout), whom));
  }
}

/// Replaces each of the `late` ranks that is waiting itself by the rank at the end of that chain.
std::vector<int> causes_of_wait(const JobStore& job, const std::vector<int>& late) {
  std::set<int> causes;
  for (const int first : late) {
    int rank = first;
    int steps = 0;
    for (int next = 0; steps < job.size() && (next = job.slot(rank).awaited_plus_one) != 0; ++steps)
      rank = next - 1;
    causes.insert(steps < job.size() ? rank : first);  // A chain that is a circle has no end.
  }
  return {causes.begin(), causes.end()};
}

/// Tracks a wait that polling did not end, and decides when to warn and when to give up.
class LongWait : NonCopyable {
 public:
  LongWait(const Waiter& waiter, const CollectiveDesc& desc, Clock::duration last_bytes_within)
      : waiter_(waiter), call_(desc), last_bytes_within_(last_bytes_within) {}
  ~LongWait() {
    if (has_published_) waiter_.job->slot(waiter_.job_rank).awaited_plus_one = 0;
  }

  Clock::duration waited() const { return Clock::now() - start_; }

  /// Returns the ranks that are still missing. Throws if a rank has failed, if a missing rank has
  /// exited, or if the timeout has passed.
  std::vector<int> check_peers(const Waiter::Condition& done, const Waiter::Missing& missing) {
    // Check who has exited before checking who is missing. In the other order, a peer that did its
    // part and exited in between would look as if it had left without taking part.
    const JobStore& job = *waiter_.job;
    const Clock::time_point now = Clock::now();
    // Do not count time in which this process did not run, as when the whole job was suspended.
    if (now - last_check_ > kLongestGap) start_ += now - last_check_ - kLongestGap;
    last_check_ = now;
    for (int rank = 0; rank < job.size(); ++rank) {
      if (job.state(rank) == JobStore::State::Finished) left_at_.try_emplace(rank, now);
    }
    std::vector<int> late = missing();
    // If no rank is missing, the wait is about to end.
    if (done() || (late.empty() && !job.first_failed())) return {};

    const auto so_far = std::chrono::duration_cast<std::chrono::milliseconds>(now - start_);
    if (waiter_.waits_through_others && !late.empty() &&
        so_far >= warn_after(waiter_.timeout) / 2) {
      job.slot(waiter_.job_rank).awaited_plus_one = late[0] + 1;
      has_published_ = true;
    }
    const std::string whom = list_ranks(causes_of_wait(job, late));
    check_failure_and_timeout(waiter_, call_, so_far, whom);
    for (const int rank : late) {
      if (left_at_.contains(rank) && now - left_at_[rank] >= last_bytes_within_) {
        throw_wait_error(call_, message("rank {} exited without taking part in", rank));
      }
    }
    if (so_far >= warn_after(waiter_.timeout) && !std::exchange(reported_, true)) {
      report(message("rank {} has waited {} s for {} in {}", waiter_.job_rank,
                     in_seconds(warn_after(waiter_.timeout)), whom, call_));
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
  bool has_published_ = false;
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
    if (!done()) os::futex_wait(bell.rings, seen, kCheckPeersEvery);
    --bell.sleepers;
    if (done()) return;

    const std::vector<int> late = long_wait.check_peers(done, missing);
    // If only a helper thread is waiting, there is no deadlock yet: the rank's own thread may still
    // start the collective that the others wait for.
    if (late.empty() ||
        (std::this_thread::get_id() != rank_thread && !WorkQueue::helper_is_awaited()))
      continue;
    if (!deadlock) deadlock.emplace(*job, job_rank, desc);
    deadlock->check(late);
  }
}

void Waiter::wait_polling(const CollectiveDesc& desc, bool is_large, const Condition& done,
                          const Missing& missing) const {
  if (poll(*this, done, 4)) return;

  LongWait long_wait(*this, desc, is_large ? Clock::duration::max() : kLastBytesWithin);
  for (Clock::duration next_check = kCheckPeersEvery; !done();) {
    const Clock::duration waited = long_wait.waited();
    // Sleep for an eighth of the time so far, so that sleeping lengthens the wait by no more than
    // that.
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 8, 1us, kLongestSleep));
    if (waited < next_check) continue;
    long_wait.check_peers(done, missing);
    next_check = long_wait.waited() + kCheckPeersEvery;
  }
}

}  // namespace lockstep::detail
