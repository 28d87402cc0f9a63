// The shared-memory backend: a control channel and a CPU transport. Each collective is a loop of
// rounds (see rounds.hpp), so a tensor of any size passes through buffers of a fixed size.

#include <utility>

#include <lockstep/distributed/backends/chunks.hpp>
#include <lockstep/distributed/backends/combine.hpp>
#include <lockstep/distributed/backends/shm/pipes.hpp>
#include <lockstep/distributed/backends/shm/rounds.hpp>
#include <lockstep/distributed/backends/shm/shm_transport.hpp>

namespace lockstep::detail::shm {
namespace {

constexpr std::int64_t kOutbox = Rounds::kOutboxBytes;

std::int64_t aligned(std::int64_t bytes) {
  constexpr std::int64_t kAlignment = os::SharedMemory::kAlignment;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

std::int64_t group_bytes(int size) {
  return aligned(Rounds::bytes_for(size)) + aligned(Pipes::bytes_for(size));
}

void copy_out(const std::byte* from, Bytes to) {
  if (from != to.data()) std::copy_n(from, to.size(), to.data());
}
void copy_in(Bytes from, std::byte* to) { copy_out(from.data(), {to, from.size()}); }

/// Returns where in a mailbox a chunk of an all-reduce goes. A tiny chunk goes into the cache line
/// that the other ranks read anyway.
template <class Mailbox>
auto* chunk_address(Bytes chunk, Mailbox& box) {
  return chunk.size() <= box.inline_bytes.size() ? box.inline_bytes.data() : box.bytes.data();
}

/// Puts a chunk of an all-reduce into this rank's outbox for the next round.
void stage_chunk(Bytes chunk, const Rounds& rounds) {
  copy_in(chunk, chunk_address(chunk, rounds.outbox()));
}

/// The control channel of one group. It owns the group's shared memory, which its transport uses
/// too.
class ShmChannel final : public ControlChannel {
 public:
  /// The group's memory starts at `offset` in the job's.
  ShmChannel(Waiter waiter, GroupMembers group, std::int64_t offset)
      : ControlChannel(std::move(group)), waiter_(std::move(waiter)), offset_(offset) {}
  ~ShmChannel() override {
    if (rounds_.leave()) waiter_.job->memory().discard(offset_, group_bytes(members.size()));
  }

  std::span<const CollectiveDesc> exchange(const CollectiveDesc& desc) override {
    post_and_wait(desc, kNoDigest);
    return read_descs();
  }

  /// The first chunk of the data travels in the same round as the description. If all digests are
  /// equal, no rank reads the others' descriptions. So an all-reduce of a few bytes moves one cache
  /// line in each direction.
  std::span<const CollectiveDesc> exchange_for_all_reduce(const CollectiveDesc& desc,
                                                          const Array& data) override {
    if (members.size() > 1) stage_chunk(chunk_at(data.host_bytes(), 0, kOutbox), rounds_);
    const std::uint64_t digest = digest_of(desc);
    post_and_wait(desc, digest);
    has_first_chunk_ = true;
    for (int r = 0; r < members.size(); ++r) {
      if (r != members.rank && (digest == kNoDigest || rounds_.from(r).digest != digest))
        return read_descs();
    }
    return {};
  }

  void reply(const CollectiveDesc& desc, bool answer) override { pipes_.reply(desc, answer); }
  bool await_reply(const CollectiveDesc& desc) override { return pipes_.await_reply(desc); }

  void check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const override {
    waiter_.check_alive(desc, waited);
  }

  std::unique_ptr<ControlChannel> split(const CollectiveDesc& desc,
                                        const std::vector<int>& ranks) override {
    // The new group's rank 0 reserves its memory, beyond the range of the whole job's group.
    const GroupMembers group = members.subset(ranks);
    std::int64_t offset = group_bytes(waiter_.job->size());
    if (group.rank == 0) offset += waiter_.job->reserve(group_bytes(group.size()));
    return std::make_unique<ShmChannel>(waiter_, group, all_gather_value(desc, offset)[ranks[0]]);
  }

  std::unique_ptr<Transport> connect_cpu() override;

 private:
  friend class ShmTransport;

  void all_gather_bytes(const CollectiveDesc& desc, ConstBytes own, Bytes all) override {
    std::ranges::copy(own, rounds_.outbox().bytes.begin());
    rounds_.barrier(desc);
    for (int r = 0; r < members.size(); ++r) {
      copy_out(r == members.rank ? own.data() : rounds_.from(r).bytes.data(),
               all.subspan(r * own.size(), own.size()));
    }
  }
  void send_bytes(const CollectiveDesc& desc, ConstBytes bytes) override {
    pipes_.write(desc, bytes);
  }
  void recv_bytes(const CollectiveDesc& desc, Bytes bytes) override { pipes_.read(desc, bytes); }

  void post_and_wait(const CollectiveDesc& desc, std::uint64_t digest) {
    has_first_chunk_ = false;
    rounds_.post(desc);
    rounds_.outbox().digest = digest;
    rounds_.barrier(desc);
  }

  std::span<const CollectiveDesc> read_descs() {
    for (int r = 0; r < members.size(); ++r) descs_[r] = rounds_.desc_from(r);
    return descs_;
  }

  Waiter waiter_;
  std::int64_t offset_;
  Rounds rounds_{waiter_, members, offset_};
  Pipes pipes_{waiter_, members, offset_ + aligned(Rounds::bytes_for(members.size()))};
  std::vector<CollectiveDesc> descs_ = std::vector<CollectiveDesc>(members.size());
  /// True if the last exchange carried the first chunk of the all-reduce that follows it.
  bool has_first_chunk_ = false;
};

class ShmTransport final : public BackendTransport {
 public:
  explicit ShmTransport(ShmChannel& channel) : channel_(channel) {}

  void all_reduce(const CollectiveDesc& desc, const Array& data) override {
    if (size_ == 1) return;
    const Bytes all = data.host_bytes();
    for (std::int64_t start = 0; start < std::ssize(all); start += kOutbox) {
      const Bytes chunk = chunk_at(all, start, kOutbox);
      if (!std::exchange(channel_.has_first_chunk_, false)) {
        stage_chunk(chunk, rounds_);
        rounds_.barrier(desc);
      }
      if (size_ > 2 && std::ssize(all) > kSmallAllReduceBytes) return reduce_by_slices(desc, all);
      reduce(desc, chunk, chunk, [&](auto& box) { return chunk_address(chunk, box); });
    }
  }

  void broadcast(const CollectiveDesc& desc, const Array& data) override {
    if (size_ == 1) return;
    for (std::int64_t start = 0; start < data.bytes(); start += kOutbox) {
      const Bytes chunk = chunk_at(data.host_bytes(), start, kOutbox);
      if (rank_ == desc.peer) copy_in(chunk, outbox());
      rounds_.barrier(desc);
      if (rank_ != desc.peer) copy_out(from(desc.peer), chunk);
    }
  }

  void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                  Starts starts) override {
    const auto [parts, longest] = chunks_by_rank(whole, starts);
    for (std::int64_t start = 0; start < longest; start += kOutbox) {
      const Bytes own = chunk_at(part.host_bytes(), start, kOutbox);
      copy_in(own, outbox());
      rounds_.barrier(desc);
      for (int r = 0; r < size_; ++r)
        copy_out(r == rank_ ? own.data() : from(r), chunk_at(parts[r], start, kOutbox));
    }
  }

  void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                      Starts starts) override {
    if (size_ == 1) return copy_in(whole.host_bytes(), part.data());
    // An outbox holds one slice for each rank. In a group of two, it holds only the other rank's.
    const std::int64_t slice = size_ == 2 ? kOutbox : kOutbox / size_ / 64 * 64;
    const std::int64_t pitch = size_ == 2 ? 0 : slice;
    const auto [parts, longest] = chunks_by_rank(whole, starts);
    for (std::int64_t start = 0; start < longest; start += slice) {
      for (int r = 0; r < size_; ++r) {
        if (size_ > 2 || r != rank_)
          copy_in(chunk_at(parts[r], start, slice), outbox() + r * pitch);
      }
      rounds_.barrier(desc);
      reduce(desc, chunk_at(parts[rank_], start, slice), chunk_at(part.host_bytes(), start, slice),
             [&](auto& box) { return box.bytes.data() + rank_ * pitch; });
    }
  }

  void send(const CollectiveDesc& desc, const Array& data) override {
    channel_.pipes_.write(desc, data.host_bytes());
  }
  void recv(const CollectiveDesc& desc, const Array& data) override {
    channel_.pipes_.read(desc, data.host_bytes());
  }

 private:
  std::byte* outbox() const { return rounds_.outbox().bytes.data(); }
  const std::byte* from(int rank) const { return rounds_.from(rank).bytes.data(); }

  /// An all-reduce as a reduce-scatter and an all-gather. Each rank reduces one slice of a chunk,
  /// and then all collect the slices, so a rank's work does not grow with the number of ranks. Each
  /// round carries both the results of one chunk and the inputs of the next. The inputs of the
  /// first chunk are already in the mailboxes.
  void reduce_by_slices(const CollectiveDesc& desc, Bytes all) {
    const std::int64_t slice =
        std::min(kOutbox / size_ / 64, std::ssize(all) / size_ / 64 + 1) * 64;
    for (std::int64_t start = 0; start < std::ssize(all); start += slice * size_) {
      const Bytes own = chunk_at(all, start + rank_ * slice, slice);
      reduce(desc, own, {outbox() + rank_ * slice, own.size()},
             [&](auto& box) { return box.bytes.data() + rank_ * slice; });
      for (int r = 0; r < size_; ++r) {
        if (r != rank_)
          copy_in(chunk_at(all, start + (size_ + r) * slice, slice), outbox() + r * slice);
      }
      rounds_.barrier(desc);
      for (int r = 0; r < size_; ++r)
        copy_out(from(r) + r * slice, chunk_at(all, start + r * slice, slice));
    }
  }

  /// Combines this rank's `own` input with the other ranks' inputs, which `find` locates in their
  /// mailboxes, and writes the result to `out`. `combine` may overwrite only its first two inputs.
  /// So if `own` is `out`, a later rank reads the copy in its own mailbox instead.
  template <class Find>
  void reduce(const CollectiveDesc& desc, Bytes own, Bytes out, const Find& find) {
    if (out.empty()) return;
    for (int r = 0; r < size_; ++r) inputs_[r] = find(rounds_.from(r));
    if (rank_ < 2 || own.data() != out.data()) inputs_[rank_] = own.data();
    combine(desc.reduction, desc.dtype, inputs_, out.data(),
            std::ssize(out) / element_size(desc.dtype));
  }

  ShmChannel& channel_;
  Rounds& rounds_ = channel_.rounds_;
  int rank_ = channel_.members.rank;
  int size_ = channel_.members.size();
  std::vector<const std::byte*> inputs_ = std::vector<const std::byte*>(size_);
};

std::unique_ptr<Transport> ShmChannel::connect_cpu() {
  return std::make_unique<ShmTransport>(*this);
}

}  // namespace

std::unique_ptr<ControlChannel> connect(const Waiter& waiter) {
  return std::make_unique<ShmChannel>(waiter, GroupMembers(waiter.job_rank, waiter.job->size()),
                                      JobStore::first_offset());
}

}  // namespace lockstep::detail::shm
