#include <bit>
#include <cstring>

#include <lockstep/distributed/backends/shm/pipes.hpp>

namespace lockstep::detail::shm {

/// The header of a ring buffer. The buffer's bytes follow it in memory.
struct Pipes::Pipe {
  alignas(64) std::atomic<std::int64_t> written;
  alignas(64) std::atomic<std::int64_t> consumed;
  alignas(64) Doorbell bell;
  enum class Reply : std::uint8_t { None, No, Yes };
  std::atomic<Reply> reply;

  std::byte* ring() { return reinterpret_cast<std::byte*>(this + 1); }
};

namespace {

/// Returns the capacity of one pipe. All the pipes from one rank together take about 256 KiB.
std::int64_t capacity_for(int size) {
  return std::max<std::int64_t>(4096, (256 << 10) / std::bit_ceil(static_cast<unsigned>(size)));
}

}  // namespace

std::int64_t Pipes::bytes_for(int size) {
  return (std::int64_t{sizeof(Pipe)} + capacity_for(size)) * size * size;
}

Pipes::Pipe& Pipes::pipe(int from, int to) {
  const std::scoped_lock lock(mutex_);
  if (!memory_) memory_ = waiter_.job->map(offset_, bytes_for(members_.size()));
  return *reinterpret_cast<Pipe*>(memory_.get() + (sizeof(Pipe) + capacity_for(members_.size())) *
                                                      (from * members_.size() + to));
}

void Pipes::wait_for_peer(const CollectiveDesc& desc, int peer, Doorbell& bell,
                          const Waiter::Condition& done) const {
  waiter_.wait(desc, bell, done, [&] { return std::vector{members_.job_ranks[peer]}; });
}

void Pipes::write(const CollectiveDesc& desc, int peer, std::span<const std::byte> bytes) {
  Pipe& out = pipe(members_.rank, peer);
  const std::int64_t capacity = capacity_for(members_.size());
  const auto room = [&] { return capacity - (out.written - out.consumed); };
  while (!bytes.empty()) {
    wait_for_peer(desc, peer, out.bell, [&] { return room() > 0; });
    const std::int64_t at = out.written % capacity;
    // Fill at most half the buffer at a time, so that the reader and the writer can copy at once.
    const auto count =
        std::min<std::int64_t>({std::ssize(bytes), room(), capacity - at, capacity / 2});
    std::memcpy(out.ring() + at, bytes.data(), count);
    out.written += count;
    out.bell.ring();
    bytes = bytes.subspan(count);
  }
}

void Pipes::read(const CollectiveDesc& desc, int peer, std::span<std::byte> bytes) {
  Pipe& in = pipe(peer, members_.rank);
  const std::int64_t capacity = capacity_for(members_.size());
  const auto available = [&] { return in.written - in.consumed; };
  while (!bytes.empty()) {
    wait_for_peer(desc, peer, in.bell, [&] { return available() > 0; });
    const std::int64_t at = in.consumed % capacity;
    const auto count = std::min<std::int64_t>({std::ssize(bytes), available(), capacity - at});
    std::memcpy(bytes.data(), in.ring() + at, count);
    in.consumed += count;
    in.bell.ring();
    bytes = bytes.subspan(count);
  }
}

void Pipes::reply(int peer, bool answer) {
  Pipe& in = pipe(peer, members_.rank);
  in.reply = answer ? Pipe::Reply::Yes : Pipe::Reply::No;
  in.bell.ring();
}

bool Pipes::await_reply(const CollectiveDesc& desc, int peer) {
  Pipe& out = pipe(members_.rank, peer);
  wait_for_peer(desc, peer, out.bell, [&] { return out.reply != Pipe::Reply::None; });
  return out.reply.exchange(Pipe::Reply::None) == Pipe::Reply::Yes;
}

}  // namespace lockstep::detail::shm
