#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include <lockstep/distributed/call.hpp>
#include <lockstep/distributed/job.hpp>

namespace lockstep::detail::shm {

/// Lives in shared memory. Ring it after making true what others may be waiting for.
struct Doorbell {
  std::atomic<std::uint32_t> rings;
  std::atomic<std::uint32_t> sleepers;

  void ring() {
    ++rings;
    if (sleepers > 0) os::wake_all(rings);
  }
};

/// How one rank waits for others. Every wait of the back end goes through here, which is why none
/// can hang: a failed rank, a rank that has left and the timeout all end it with an error.
struct Waiter {
  /// `missing` lists the job's ranks that have yet to do their part.
  void wait(const Call& call, Doorbell& bell, const std::function<bool()>& done,
            const std::function<std::vector<int>()>& missing) const;

  /// Throws if a rank has failed, or the timeout has passed in the wait for `whom`.
  void require_hope(const Call& call, std::chrono::milliseconds waited,
                    const std::string& whom) const;

  std::shared_ptr<Job> job;
  int job_rank = 0;
  std::chrono::milliseconds timeout{};
  /// Polling answers sooner than sleeping, but only helps if it takes no core from another rank.
  bool has_own_core = false;
};

}  // namespace lockstep::detail::shm
