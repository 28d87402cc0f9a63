#include <algorithm>
#include <random>
#include <thread>

#include <lockstep/distributed/backends/nccl/turn.hpp>

namespace lockstep::detail::nccl {
namespace {

std::mutex turn_mutex;  // A process has one GPU.

/// Each rank tries for its turn, and tells the others. Returns whether all have got theirs.
bool try_together(Turn& turn, HostTransport& host, CollectiveDesc call) {
  if (call.kind == CollectiveDesc::Kind::Recv) {
    // The receiver goes first, since only it knows that both ends have come.
    host.reply(call, turn.try_lock());
    return host.recv_call(call).note != 0;
  }
  if (call.kind == CollectiveDesc::Kind::Send) {
    call.note = host.await_reply(call) && turn.try_lock() ? 1 : 0;
    host.send_call(call);
    return call.note != 0;
  }
  call.note = turn.try_lock() ? 1 : 0;
  return std::ranges::all_of(host.exchange(call),
                             [](const CollectiveDesc& of) { return of.note != 0; });
}

}  // namespace

Turn take_turn(HostTransport& host, const CollectiveDesc& call) {
  constexpr int kLongestPause = 4000;  // Microseconds.
  // A rank only ever tries for its turn, and gives it up unless all have theirs, so there is no
  // deadlock. The pauses are random, so that calls which got in each other's way do not do so
  // again.
  for (int pause = 50;; pause = std::min(2 * pause, kLongestPause)) {
    if (Turn turn(turn_mutex, std::defer_lock); try_together(turn, host, call)) return turn;
    std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % pause));
  }
}

}  // namespace lockstep::detail::nccl
