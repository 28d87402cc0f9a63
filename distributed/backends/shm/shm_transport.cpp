// Collectives through shared memory. Each is a loop of rounds (see rounds.hpp), so a tensor of any
// size passes through buffers of a fixed one.

#include <cstring>
#include <numeric>
#include <utility>

#include <lockstep/distributed/backends/chunks.hpp>
#include <lockstep/distributed/backends/combine.hpp>
#include <lockstep/distributed/backends/shm/pipes.hpp>
#include <lockstep/distributed/backends/shm/rounds.hpp>
#include <lockstep/distributed/backends/shm/shm_transport.hpp>

namespace lockstep::detail::shm {
namespace {

constexpr std::int64_t kOutbox = Rounds::kOutboxBytes;
/// Up to here, a second meeting costs more than each rank adding everything up for itself.
constexpr std::int64_t kSmallAllReduceBytes = 4096;

std::int64_t aligned(std::int64_t bytes) {
  constexpr std::int64_t kAlignment = os::SharedMemory::kAlignment;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

std::int64_t group_bytes(int size) {
  return aligned(Rounds::bytes_for(size)) + aligned(Pipes::bytes_for(size));
}

void take(const std::byte* from, Bytes to) {
  if (from != to.data()) std::copy_n(from, to.size(), to.data());
}
void put(Bytes from, std::byte* to) { take(from.data(), {to, from.size()}); }

/// Where in a box an all-reduce's chunk travels.
template <class Box>
auto* place_for(Bytes chunk, Box& box) {
  return chunk.size() <= box.few_bytes.size() ? box.few_bytes.data() : box.bytes.data();
}

class ShmTransport final : public HostTransport {
 public:
  ShmTransport(Waiter waiter, std::vector<int> members, int rank, std::int64_t offset)
      : waiter_(std::move(waiter)),
        members_(std::move(members)),
        rank_(rank),
        size_(static_cast<int>(members_.size())),
        offset_(offset),
        rounds_(waiter_, members_, rank, offset),
        pipes_(waiter_, members_, rank, offset + aligned(Rounds::bytes_for(size_))),
        calls_(size_),
        inputs_(size_) {}
  ShmTransport(const ShmTransport&) = delete;
  ShmTransport& operator=(const ShmTransport&) = delete;
  ~ShmTransport() override {
    if (rounds_.leave()) waiter_.job->memory().discard(offset_, group_bytes(size_));
  }

  const char* name() const override { return "shared memory"; }
  Stream& stream(const CollectiveDesc& /*call*/) override { return stream_; }

  void check_alive(const CollectiveDesc& call, std::chrono::milliseconds waited) const override {
    waiter_.require_hope_for_gpus(call, waited);
  }

  std::span<const CollectiveDesc> exchange(const CollectiveDesc& call) override {
    meet_with(call, kNoDigest);
    return read_calls();
  }

  /// The first chunk comes to the same meeting as the call, and equal digests spare the ranks
  /// reading each other's calls. So a few bytes cost one cache line each way.
  std::span<const CollectiveDesc> exchange_for_all_reduce(const CollectiveDesc& call,
                                                          const Array& data) override {
    if (size_ > 1) offer(piece(data.host_bytes(), 0, kOutbox));
    const std::uint64_t digest = digest_of(call);
    meet_with(call, digest);
    has_first_chunk_ = true;
    for (int r = 0; r < size_; ++r) {
      if (r != rank_ && (digest == kNoDigest || rounds_.from(r).digest != digest))
        return read_calls();
    }
    return {};
  }

  void all_reduce(const CollectiveDesc& call, const Array& data) override {
    if (size_ == 1) return;
    const Bytes all = data.host_bytes();
    for (std::int64_t start = 0; start < std::ssize(all); start += kOutbox) {
      const Bytes chunk = piece(all, start, kOutbox);
      if (!std::exchange(has_first_chunk_, false)) {
        offer(chunk);
        rounds_.meet(call);
      }
      if (size_ > 2 && std::ssize(all) > kSmallAllReduceBytes) return reduce_by_slices(call, all);
      reduce(call, chunk, chunk, [&](auto& box) { return place_for(chunk, box); });
    }
  }

  void broadcast(const CollectiveDesc& call, const Array& data) override {
    if (size_ == 1) return;
    for (std::int64_t start = 0; start < data.bytes(); start += kOutbox) {
      const Bytes chunk = piece(data.host_bytes(), start, kOutbox);
      if (rank_ == call.peer) put(chunk, outbox());
      rounds_.meet(call);
      if (rank_ != call.peer) take(from(call.peer), chunk);
    }
  }

  void all_gather(const CollectiveDesc& call, const Array& part, const Array& whole,
                  std::span<const std::int64_t> starts) override {
    const auto [parts, longest] = cut(whole, starts);
    for (std::int64_t start = 0; start < longest; start += kOutbox) {
      const Bytes own = piece(part.host_bytes(), start, kOutbox);
      put(own, outbox());
      rounds_.meet(call);
      for (int r = 0; r < size_; ++r)
        take(r == rank_ ? own.data() : from(r), piece(parts[r], start, kOutbox));
    }
  }

  void reduce_scatter(const CollectiveDesc& call, const Array& whole, const Array& part,
                      std::span<const std::int64_t> starts) override {
    if (size_ == 1) return put(whole.host_bytes(), part.data());
    // An outbox holds a slice for each rank. In a pair, it holds only the other's.
    const std::int64_t slice = size_ == 2 ? kOutbox : kOutbox / size_ / 64 * 64;
    const std::int64_t pitch = size_ == 2 ? 0 : slice;
    const auto [parts, longest] = cut(whole, starts);
    for (std::int64_t start = 0; start < longest; start += slice) {
      for (int r = 0; r < size_; ++r) {
        if (size_ > 2 || r != rank_) put(piece(parts[r], start, slice), outbox() + r * pitch);
      }
      rounds_.meet(call);
      reduce(call, piece(parts[rank_], start, slice), piece(part.host_bytes(), start, slice),
             [&](auto& box) { return box.bytes.data() + rank_ * pitch; });
    }
  }

  void send_call(const CollectiveDesc& call) override {
    pipes_.write(call, std::as_bytes(std::span(&call, 1)));
  }
  void send(const CollectiveDesc& call, const Array& data) override {
    pipes_.write(call, data.host_bytes());
  }
  void recv(const CollectiveDesc& call, const Array& data) override {
    pipes_.read(call, data.host_bytes());
  }

  void reply(const CollectiveDesc& call, bool answer) override { pipes_.reply(call, answer); }
  bool await_reply(const CollectiveDesc& call) override { return pipes_.await_reply(call); }

  CollectiveDesc recv_call(const CollectiveDesc& call) override {
    CollectiveDesc sent;
    pipes_.read(call, std::as_writable_bytes(std::span(&sent, 1)));
    return sent;
  }

  std::unique_ptr<HostTransport> split(const CollectiveDesc& call,
                                       const std::vector<int>& members) override {
    // The new group's first rank finds it memory, past the range that the whole job's group has.
    std::int64_t offset = 0;
    if (rank_ == members[0]) {
      offset = group_bytes(waiter_.job->size()) +
               waiter_.job->reserve(group_bytes(static_cast<int>(members.size())));
    }
    std::memcpy(outbox(), &offset, sizeof(offset));
    rounds_.meet(call);
    if (rank_ != members[0]) std::memcpy(&offset, from(members[0]), sizeof(offset));

    std::vector<int> job_ranks(members.size());
    std::ranges::transform(members, job_ranks.begin(), [this](int rank) { return members_[rank]; });
    const auto rank = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
    return std::make_unique<ShmTransport>(waiter_, std::move(job_ranks), rank, offset);
  }

 private:
  std::byte* outbox() const { return rounds_.outbox().bytes.data(); }
  const std::byte* from(int rank) const { return rounds_.from(rank).bytes.data(); }
  void offer(Bytes chunk) const { put(chunk, place_for(chunk, rounds_.outbox())); }

  void meet_with(const CollectiveDesc& call, std::uint64_t digest) {
    has_first_chunk_ = false;
    rounds_.post(call);
    rounds_.outbox().digest = digest;
    rounds_.meet(call);
  }

  std::span<const CollectiveDesc> read_calls() {
    for (int r = 0; r < size_; ++r) calls_[r] = rounds_.call_from(r);
    return calls_;
  }

  /// Each rank reduces one slice of a chunk, and then all collect the slices, so a rank's work does
  /// not grow with the number of ranks. A meeting carries both one chunk's results and the next
  /// chunk's inputs; the first chunk has come already.
  void reduce_by_slices(const CollectiveDesc& call, Bytes all) {
    const std::int64_t slice =
        std::min(kOutbox / size_ / 64, std::ssize(all) / size_ / 64 + 1) * 64;
    for (std::int64_t start = 0; start < std::ssize(all); start += slice * size_) {
      const Bytes own = piece(all, start + rank_ * slice, slice);
      reduce(call, own, {outbox() + rank_ * slice, own.size()},
             [&](auto& box) { return box.bytes.data() + rank_ * slice; });
      for (int r = 0; r < size_; ++r) {
        if (r != rank_) put(piece(all, start + (size_ + r) * slice, slice), outbox() + r * slice);
      }
      rounds_.meet(call);
      for (int r = 0; r < size_; ++r)
        take(from(r) + r * slice, piece(all, start + r * slice, slice));
    }
  }

  /// Combines into `out` this rank's `own` input, and what `find` points to in the others' boxes.
  /// Past the second rank, an input that `out` would overwrite too soon is read from the box too.
  template <class Find>
  void reduce(const CollectiveDesc& call, Bytes own, Bytes out, const Find& find) {
    if (out.empty()) return;
    for (int r = 0; r < size_; ++r) inputs_[r] = find(rounds_.from(r));
    if (rank_ < 2 || own.data() != out.data()) inputs_[rank_] = own.data();
    combine(call.reduction, call.dtype, inputs_, out.data(),
            std::ssize(out) / element_size(call.dtype));
  }

  Waiter waiter_;
  std::vector<int> members_;  // The job's ranks.
  int rank_;
  int size_;
  std::int64_t offset_;
  Rounds rounds_;
  Pipes pipes_;
  ImmediateStream stream_;
  std::vector<CollectiveDesc> calls_;
  std::vector<const std::byte*> inputs_;
  bool has_first_chunk_ = false;  // Of the all-reduce that the last exchange was for.
};

}  // namespace

std::unique_ptr<HostTransport> connect(const Waiter& waiter) {
  std::vector<int> members(waiter.job->size());
  std::iota(members.begin(), members.end(), 0);
  return std::make_unique<ShmTransport>(waiter, std::move(members), waiter.job_rank,
                                        JobStore::first_offset());
}

}  // namespace lockstep::detail::shm
