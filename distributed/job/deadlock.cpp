#include <algorithm>
#include <map>
#include <set>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/job/deadlock.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

/// A rank counts as stuck if it has been idle for `kStalledFor`, and has confirmed that within the
/// last `kUpdatedWithin`.
constexpr Clock::rep kStalledFor = Clock::duration(800ms).count();
constexpr Clock::rep kUpdatedWithin = Clock::duration(250ms).count();

Clock::rep now() { return Clock::now().time_since_epoch().count(); }

struct Stuck {
  std::string collective;
  std::vector<int> missing;
};

std::map<int, Stuck> stuck_ranks(const JobStore& job) {
  const Clock::rep time = now();
  std::map<int, Stuck> found;
  for (int rank = 0; rank < job.size(); ++rank) {
    const JobStore::Stall& stall = job.slot(rank).stall;
    const Clock::rep since = stall.since;
    if (since == 0 || since > time - kStalledFor || stall.until < time - kUpdatedWithin) continue;
    Stuck stuck;
    stuck.collective.assign(stall.collective.begin(),
                            std::find(stall.collective.begin(), stall.collective.end(), '\0'));
    for (int peer = 0; peer < job.size(); ++peer) {
      if (stall.missing[peer]) stuck.missing.push_back(peer);
    }
    // If `since` changed while we were reading, the rank's wait has ended.
    if (stall.since == since) found[rank] = stuck;
  }
  return found;
}

/// Returns the stuck ranks that `first` waits for, directly or through other stuck ranks.
std::set<int> awaited_by(int first, const std::map<int, Stuck>& stuck) {
  std::set<int> awaited;
  for (std::vector<int> pending{first}; !pending.empty();) {
    const auto entry = stuck.find(pending.back());
    pending.pop_back();
    if (entry == stuck.end()) continue;
    for (const int rank : entry->second.missing) {
      if (stuck.contains(rank) && awaited.insert(rank).second) pending.push_back(rank);
    }
  }
  return awaited;
}

}  // namespace

DeadlockWatch::DeadlockWatch(const JobStore& job, int rank, const CollectiveDesc& desc)
    : job_(job), rank_(rank), stall_(job.slot(rank).stall) {
  const std::string text = to_string(desc).substr(0, stall_.collective.size() - 1);
  std::copy_n(text.c_str(), text.size() + 1, stall_.collective.begin());
}

DeadlockWatch::~DeadlockWatch() { stall_.since = 0; }

/// Shows the other ranks whom this rank is waiting for, and since when it has been idle.
void DeadlockWatch::publish(const std::vector<int>& missing) {
  const Clock::rep time = now();
  const std::chrono::duration<double> busy(static_cast<double>(std::clock() - cpu_time_at_since_) /
                                           CLOCKS_PER_SEC);
  const bool was_suspended = time - stall_.until > kStalledFor - kUpdatedWithin;
  // Start the idle time again if the process was suspended, or used the CPU for over a tenth of it.
  if (stall_.since == 0 || was_suspended ||
      busy > Clock::duration(std::max(time - stall_.since, kStalledFor)) / 10) {
    stall_.since = time;
    cpu_time_at_since_ = std::clock();
  }
  for (int peer = 0; peer < job_.size(); ++peer) {
    stall_.missing[peer] = std::ranges::count(missing, peer) > 0;
  }
  stall_.until = time;
}

void DeadlockWatch::check(const std::vector<int>& missing) {
  publish(missing);
  if (now() - stall_.since < kStalledFor) return;
  const std::map<int, Stuck> stuck = stuck_ranks(job_);
  const std::set<int> awaited = awaited_by(rank_, stuck);
  if (!awaited.contains(rank_)) return;

  std::map<int, std::string> waits;
  for (const int rank : awaited) {
    const Stuck& wait = stuck.at(rank);
    waits[rank] = message("{}, waiting for {}", wait.collective, list_ranks(wait.missing));
  }
  throw dist::CollectiveError(
      "[ProcessGroup] the ranks wait for each other; all must make their calls in one order, "
      "across groups too, and a ring must use send_async:" +
      table_by_rank(waits));
}

}  // namespace lockstep::detail
