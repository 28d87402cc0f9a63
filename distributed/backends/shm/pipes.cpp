#include <bit>
#include <cstring>

#include <lockstep/distributed/backends/shm/pipes.hpp>

namespace lockstep::detail::shm {

/// A ring buffer, whose bytes follow this header.
struct Pipes::Pipe {
  alignas(64) std::atomic<std::int64_t> written;
  alignas(64) std::atomic<std::int64_t> consumed;
  alignas(64) Doorbell bell;
  enum class Reply : std::uint8_t { None, No, Yes };
  std::atomic<Reply> reply;

  std::byte* ring() { return reinterpret_cast<std::byte*>(this + 1); }
};

namespace {

/// About 256 KiB for each rank's pipes together.
std::int64_t capacity_for(int size) {
  return std::max<std::int64_t>(4096, (256 << 10) / std::bit_ceil(static_cast<unsigned>(size)));
}

}  // namespace

std::int64_t Pipes::bytes_for(int size) {
  return (std::int64_t{sizeof(Pipe)} + capacity_for(size)) * size * size;
}

Pipes::Pipe& Pipes::pipe(int from, int to) {
  const std::scoped_lock lock(mutex_);
  if (!memory_) memory_ = waiter_.job->map(offset_, bytes_for(size()));
  return *reinterpret_cast<Pipe*>(memory_.get() +
                                  (sizeof(Pipe) + capacity_for(size())) * (from * size() + to));
}

void Pipes::write(const CollectiveDesc& call, std::span<const std::byte> bytes) {
  Pipe& out = pipe(rank_, call.peer);
  const std::int64_t capacity = capacity_for(size());
  const auto room = [&] { return capacity - (out.written - out.consumed); };
  while (!bytes.empty()) {
    waiter_.wait(
        call, out.bell, [&] { return room() > 0; },
        [&] { return std::vector{members_[call.peer]}; });
    const std::int64_t at = out.written % capacity;
    // Half at a time, so that the reader can copy while the writer does.
    const auto count =
        std::min<std::int64_t>({std::ssize(bytes), room(), capacity - at, capacity / 2});
    std::memcpy(out.ring() + at, bytes.data(), count);
    out.written += count;
    out.bell.ring();
    bytes = bytes.subspan(count);
  }
}

void Pipes::read(const CollectiveDesc& call, std::span<std::byte> bytes) {
  Pipe& in = pipe(call.peer, rank_);
  const std::int64_t capacity = capacity_for(size());
  const auto available = [&] { return in.written - in.consumed; };
  while (!bytes.empty()) {
    waiter_.wait(
        call, in.bell, [&] { return available() > 0; },
        [&] { return std::vector{members_[call.peer]}; });
    const std::int64_t at = in.consumed % capacity;
    const auto count = std::min<std::int64_t>({std::ssize(bytes), available(), capacity - at});
    std::memcpy(bytes.data(), in.ring() + at, count);
    in.consumed += count;
    in.bell.ring();
    bytes = bytes.subspan(count);
  }
}

void Pipes::reply(const CollectiveDesc& call, bool answer) {
  Pipe& in = pipe(call.peer, rank_);
  in.reply = answer ? Pipe::Reply::Yes : Pipe::Reply::No;
  in.bell.ring();
}

bool Pipes::await_reply(const CollectiveDesc& call) {
  Pipe& out = pipe(rank_, call.peer);
  waiter_.wait(
      call, out.bell, [&] { return out.reply != Pipe::Reply::None; },
      [&] { return std::vector{members_[call.peer]}; });
  return out.reply.exchange(Pipe::Reply::None) == Pipe::Reply::Yes;
}

}  // namespace lockstep::detail::shm
