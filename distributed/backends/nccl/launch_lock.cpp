#include <algorithm>
#include <random>
#include <thread>

#include <lockstep/distributed/backends/nccl/launch_lock.hpp>

namespace lockstep::detail::nccl {
namespace {

std::mutex launch_mutex;  // One is enough, since a process uses one GPU.

/// Each rank tries to take its lock, and tells the others whether it did. Returns true if all did.
bool try_lock_on_all(LaunchLock& lock, ControlChannel& control, CollectiveDesc desc) {
  if (desc.kind == CollectiveDesc::Kind::Recv) {
    // The receiver goes first, because only it knows that both ranks have arrived.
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
  constexpr int kLongestBackoff = 4000;  // In microseconds.
  // There can be no deadlock, because a rank never blocks on its lock, and releases it unless all
  // ranks got theirs. The back-off is random, so that operations that collided do not collide
  // again.
  for (int backoff = 50;; backoff = std::min(2 * backoff, kLongestBackoff)) {
    if (LaunchLock lock(launch_mutex, std::defer_lock); try_lock_on_all(lock, control, desc))
      return lock;
    std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % backoff));
  }
}

}  // namespace lockstep::detail::nccl
