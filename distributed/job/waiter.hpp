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

/// Wakes ranks that sleep on a condition, like a condition variable in shared memory. Ring it after
/// making true a condition that other ranks may be waiting for.
struct Doorbell {
  std::atomic<std::uint32_t> rings;
  std::atomic<std::uint32_t> sleepers;

  void ring() {
    // No wake-up is lost here, because a rank adds itself to `sleepers` before it checks its
    // condition for the last time.
    if (sleepers == 0) return;
    ++rings;
    os::futex_wake_all(rings);
  }
};

/// Makes one rank wait for others. Every wait of a backend goes through here, so none can hang: a
/// wait ends with a CollectiveError if a rank fails, if a missing rank exits, or at the timeout.
struct Waiter {
  using Condition = std::function<bool()>;
  /// Returns the job's ranks that have not yet done their part.
  using Missing = std::function<std::vector<int>()>;

  /// Waits until `done` returns true, sleeping on `bell` if that takes long. It also detects
  /// deadlocks.
  void wait(const CollectiveDesc& desc, Doorbell& bell, const Condition& done,
            const Missing& missing) const;
  /// Waits without a doorbell, as for a network, by calling `done` at growing intervals. Large
  /// messages can take any time on a slow link, so a wait for those goes on if their sender exits.
  void wait_polling(const CollectiveDesc& desc, bool is_large, const Condition& done,
                    const Missing& missing) const;

  /// Throws if a rank has failed or if `waited` has reached the timeout. It is for a wait that
  /// happens elsewhere, such as one for a GPU.
  void check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const;

  std::shared_ptr<JobStore> job;
  int job_rank = 0;
  std::chrono::milliseconds timeout{};
  /// True if this rank may busy-wait. That reacts sooner than sleeping, but helps only if it takes
  /// no core from another rank.
  bool has_own_core = false;
  /// True if collectives pass through other ranks, as they do on several hosts. A rank that is
  /// missing may then only be waiting itself, so errors name the rank that it waits for.
  bool waits_through_others = false;
  /// The thread that runs the rank's function.
  std::thread::id rank_thread = std::this_thread::get_id();
};

/// Returns how long a rank waits before it prints a warning that names the missing ranks.
std::chrono::milliseconds warn_after(std::chrono::milliseconds timeout);

inline double in_seconds(std::chrono::duration<double> time) { return time.count(); }

}  // namespace lockstep::detail
