#include <algorithm>
#include <random>
#include <thread>

#include <lockstep/distributed/backends/nccl/launch_lock.hpp>

namespace lockstep::detail::nccl {
namespace {

std::mutex launch_mutex;  // A process has one GPU.

/// Each rank tries for its turn, and tells the others. Returns whether all have got theirs.
bool try_lock_on_all(LaunchLock& lock, ControlChannel& control, CollectiveDesc desc) {
  if (desc.kind == CollectiveDesc::Kind::Recv) {
    // The receiver goes first, since only it knows that both ends have come.
    control.reply(desc, lock.try_lock());
    return control.recv_value<CollectiveDesc>(desc).payload != 0;
  }
  if (desc.kind == CollectiveDesc::Kind::Send) {
    desc.payload = control.await_reply(desc) && lock.try_lock() ? 1 : 0;
    control.send_value(desc, desc);
    return desc.payload != 0;
  }
  desc.payload = lock.try_lock() ? 1 : 0;
  return std::ranges::all_of(control.exchange(desc),
                             [](const CollectiveDesc& theirs) { return theirs.payload != 0; });
}

}  // namespace

LaunchLock acquire_launch_lock(ControlChannel& control, const CollectiveDesc& desc) {
  constexpr int kLongestBackoff = 4000;  // Microseconds.
  // A rank only ever tries for its turn, and gives it up unless all have theirs, so there is no
  // deadlock. The pauses are random, so that calls which got in each other's way do not do so
  // again.
  for (int backoff = 50;; backoff = std::min(2 * backoff, kLongestBackoff)) {
    if (LaunchLock lock(launch_mutex, std::defer_lock); try_lock_on_all(lock, control, desc))
      return lock;
    std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % backoff));
  }
}

}  // namespace lockstep::detail::nccl
