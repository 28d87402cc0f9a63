#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Lives in shared memory. Ring it after making true what others may be waiting for.
struct Doorbell {
  std::atomic<std::uint32_t> rings;
  std::atomic<std::uint32_t> sleepers;

  void ring() {
    // A rank that is about to sleep counts itself first, and then looks at its condition again.
    if (sleepers == 0) return;
    ++rings;
    os::wake_all(rings);
  }
};

/// How one rank waits for others. Every wait of a back end goes through here, which is why none
/// can hang: a failed rank, a rank that has left and the timeout all end it with an error.
struct Waiter {
  using Condition = std::function<bool()>;
  /// Lists the job's ranks that have yet to do their part.
  using Missing = std::function<std::vector<int>()>;

  void wait(const CollectiveDesc& desc, Doorbell& bell, const Condition& done,
            const Missing& missing) const;
  /// For what rings no bell, as a network does not: asks `done` at growing intervals.
  void wait_polling(const CollectiveDesc& desc, const Condition& done,
                    const Missing& missing) const;

  /// Throws if a rank has failed, or the timeout has passed.
  void check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const;

  std::shared_ptr<JobStore> job;
  int job_rank = 0;
  std::chrono::milliseconds timeout{};
  /// Polling answers sooner than sleeping, but only helps if it takes no core from another rank.
  bool has_own_core = false;
  /// The one that runs the rank's function.
  std::thread::id rank_thread = std::this_thread::get_id();
};

/// How long a rank waits before it says for whom.
std::chrono::milliseconds warn_after(std::chrono::milliseconds timeout);

}  // namespace lockstep::detail
