// Collectives through shared memory. Each is a loop of rounds (see rounds.hpp), so a tensor of any
// size passes through buffers of a fixed one.

#include <cstring>
#include <numeric>

#include <lockstep/distributed/parts.hpp>
#include <lockstep/distributed/shm/combine.hpp>
#include <lockstep/distributed/shm/pipes.hpp>
#include <lockstep/distributed/shm/rounds.hpp>
#include <lockstep/distributed/shm/shm_transport.hpp>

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

void put(Bytes from, std::byte* to) { std::ranges::copy(from, to); }
void take(const std::byte* from, Bytes to) { std::copy_n(from, to.size(), to.data()); }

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
  Stream& stream(const Call& /*call*/) override { return stream_; }

  void require_hope(const Call& call, std::chrono::milliseconds waited) const override {
    waiter_.require_hope_for_gpus(call, waited);
  }

  std::span<const Call> exchange(const Call& call) override {
    std::memcpy(rounds_.outbox(), &call, sizeof(Call));
    rounds_.meet(call);
    for (int r = 0; r < size_; ++r) std::memcpy(&calls_[r], rounds_.from(r), sizeof(Call));
    return calls_;
  }

  void all_reduce(const Call& call, const Array& data) override {
    if (size_ == 1) return;
    for (std::int64_t start = 0; start < data.bytes(); start += kOutbox) {
      const Bytes chunk = piece(data.host_bytes(), start, kOutbox);
      put(chunk, rounds_.outbox());
      rounds_.meet(call);
      if (size_ == 2 || std::ssize(chunk) <= kSmallAllReduceBytes) {
        reduce_outboxes(call, 0, chunk);
        continue;
      }
      // Each rank reduces one slice, and then all collect the slices, so a rank's work does not
      // grow with the number of ranks.
      const std::int64_t slice = (std::ssize(chunk) / size_ / 64 + 1) * 64;
      const std::size_t own_bytes = piece(chunk, rank_ * slice, slice).size();
      reduce_outboxes(call, rank_ * slice, {rounds_.outbox(), own_bytes});
      rounds_.meet(call);
      for (int r = 0; r < size_; ++r) take(rounds_.from(r), piece(chunk, r * slice, slice));
    }
  }

  void broadcast(const Call& call, const Array& data) override {
    for (std::int64_t start = 0; start < data.bytes(); start += kOutbox) {
      const Bytes chunk = piece(data.host_bytes(), start, kOutbox);
      if (rank_ == call.peer) put(chunk, rounds_.outbox());
      rounds_.meet(call);
      if (rank_ != call.peer) take(rounds_.from(call.peer), chunk);
    }
  }

  void all_gather(const Call& call, const Array& part, const Array& whole,
                  std::span<const std::int64_t> starts) override {
    const auto [parts, longest] = cut(whole, starts);
    for (std::int64_t start = 0; start < longest; start += kOutbox) {
      put(piece(part.host_bytes(), start, kOutbox), rounds_.outbox());
      rounds_.meet(call);
      for (int r = 0; r < size_; ++r) take(rounds_.from(r), piece(parts[r], start, kOutbox));
    }
  }

  void reduce_scatter(const Call& call, const Array& whole, const Array& part,
                      std::span<const std::int64_t> starts) override {
    if (size_ == 1) return put(whole.host_bytes(), part.data());
    // An outbox holds a slice for each rank.
    const std::int64_t slice = kOutbox / size_ / 64 * 64;
    const auto [parts, longest] = cut(whole, starts);
    for (std::int64_t start = 0; start < longest; start += slice) {
      for (int r = 0; r < size_; ++r)
        put(piece(parts[r], start, slice), rounds_.outbox() + r * slice);
      rounds_.meet(call);
      reduce_outboxes(call, rank_ * slice, piece(part.host_bytes(), start, slice));
    }
  }

  void send_call(const Call& call) override {
    pipes_.write(call, std::as_bytes(std::span(&call, 1)));
  }
  void send(const Call& call, const Array& data) override { pipes_.write(call, data.host_bytes()); }
  void recv(const Call& call, const Array& data) override { pipes_.read(call, data.host_bytes()); }

  Call recv_call(const Call& call) override {
    Call sent;
    pipes_.read(call, std::as_writable_bytes(std::span(&sent, 1)));
    return sent;
  }

  std::unique_ptr<HostTransport> split(const Call& call, const std::vector<int>& members) override {
    // The new group's first rank finds it memory, past the range that the whole job's group has.
    std::int64_t offset = 0;
    if (rank_ == members[0]) {
      offset = group_bytes(waiter_.job->size()) +
               waiter_.job->reserve(group_bytes(static_cast<int>(members.size())));
    }
    std::memcpy(rounds_.outbox(), &offset, sizeof(offset));
    rounds_.meet(call);
    std::memcpy(&offset, rounds_.from(members[0]), sizeof(offset));

    std::vector<int> job_ranks(members.size());
    std::ranges::transform(members, job_ranks.begin(), [this](int rank) { return members_[rank]; });
    const auto rank = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
    return std::make_unique<ShmTransport>(waiter_, std::move(job_ranks), rank, offset);
  }

 private:
  /// Combines the bytes from `start` on of all ranks' outboxes into `out`.
  void reduce_outboxes(const Call& call, std::int64_t start, Bytes out) {
    if (out.empty()) return;
    for (int r = 0; r < size_; ++r) inputs_[r] = rounds_.from(r) + start;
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
  std::vector<Call> calls_;
  std::vector<const std::byte*> inputs_;
};

}  // namespace

std::unique_ptr<HostTransport> connect(const Waiter& waiter) {
  std::vector<int> members(waiter.job->size());
  std::iota(members.begin(), members.end(), 0);
  return std::make_unique<ShmTransport>(waiter, std::move(members), waiter.job_rank,
                                        Job::first_offset());
}

}  // namespace lockstep::detail::shm
