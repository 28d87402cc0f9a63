// Collectives made of MPI's point-to-point messages. MPI's own could not say who is missing, and
// would add in an order of their choosing; these give the bits that shared memory gives.

#include <cstring>
#include <numeric>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/combine.hpp>
#include <lockstep/distributed/backends/net/net_transport.hpp>

namespace lockstep::detail::net {
namespace {

/// The longest message, and the most that a reduction receives at a time. MPI counts in an int.
constexpr std::int64_t kWindow = 4 << 20;
/// Up to here, a second trade costs more than each rank adding everything up for itself.
constexpr std::int64_t kSmallAllReduceBytes = 4096;

/// Some bytes for each of a group's ranks.
using Chunks = std::vector<Bytes>;

Array new_bytes(std::int64_t count) { return Array::empty({count}, DType::UInt8); }

Array copy_of(const void* object, std::int64_t bytes) {
  Array copy = new_bytes(bytes);
  std::memcpy(copy.data(), object, bytes);
  return copy;
}

/// A group is a few tags, since making an MPI communicator cannot be given up half-way.
enum GroupTag : std::uint8_t { kCollectiveTag, kMessageTag, kReplyTag, kTagsOfGroup };

/// What all of a rank's groups share.
struct Connection {
  std::shared_ptr<Network> network;
  Waiter waiter;
  std::atomic<std::int64_t> unused_tag = kStatusTag + 1 + kTagsOfGroup;
};

class NetTransport final : public HostTransport {
 public:
  NetTransport(std::shared_ptr<Connection> connection, std::vector<int> members, int rank, int tag)
      : connection_(std::move(connection)),
        members_(std::move(members)),
        rank_(rank),
        size_(static_cast<int>(members_.size())),
        tag_(tag),
        calls_(size_) {}

  const char* name() const override { return "mpi"; }
  Stream& stream(const CollectiveDesc& /*call*/) override { return stream_; }

  void check_alive(const CollectiveDesc& call, std::chrono::milliseconds waited) const override {
    connection_->waiter.require_hope_for_gpus(call, waited);
  }

  std::span<const CollectiveDesc> exchange(const CollectiveDesc& call) override {
    gather_values<CollectiveDesc>(call, call, calls_);
    return calls_;
  }

  void all_reduce(const CollectiveDesc& call, const Array& data) override {
    if (size_ == 1) return;
    for (std::int64_t start = 0; start < data.bytes(); start += slice() * size_) {
      const Bytes chunk = piece(data.host_bytes(), start, slice() * size_);
      if (std::ssize(chunk) <= kSmallAllReduceBytes) {
        reduce(call, data, Chunks(size_, chunk), chunk);
        continue;
      }
      // Each rank reduces one slice, and then all collect the slices.
      const Chunks slices = divide(chunk, ((std::ssize(chunk) - 1) / size_ / 64 + 1) * 64);
      reduce(call, data, slices, slices[rank_]);
      trade(call, {data}, Chunks(size_, slices[rank_]), slices);
    }
  }

  void broadcast(const CollectiveDesc& call, const Array& data) override {
    if (rank_ == call.peer) return trade(call, {data}, Chunks(size_, data.host_bytes()), none());
    trade(call, {data}, none(), only(call.peer, data));
  }

  void all_gather(const CollectiveDesc& call, const Array& part, const Array& whole,
                  std::span<const std::int64_t> starts) override {
    const Chunks parts = cut(whole, starts).first;
    std::ranges::copy(part.host_bytes(), parts[rank_].begin());
    trade(call, {whole}, Chunks(size_, parts[rank_]), parts);
  }

  void reduce_scatter(const CollectiveDesc& call, const Array& whole, const Array& part,
                      std::span<const std::int64_t> starts) override {
    const auto [parts, longest] = cut(whole, starts);
    for (std::int64_t start = 0; start < longest; start += slice()) {
      Chunks slices(size_);
      for (int r = 0; r < size_; ++r) slices[r] = piece(parts[r], start, slice());
      reduce(call, whole, slices, piece(part.host_bytes(), start, slice()));
    }
  }

  void send(const CollectiveDesc& call, const Array& data) override {
    trade(call, {data}, only(call.peer, data), none());
  }
  void recv(const CollectiveDesc& call, const Array& data) override {
    trade(call, {data}, none(), only(call.peer, data));
  }
  void send_call(const CollectiveDesc& call) override {
    send(call, copy_of(&call, sizeof(CollectiveDesc)));
  }

  CollectiveDesc recv_call(const CollectiveDesc& call) override {
    const Array bytes = new_bytes(sizeof(CollectiveDesc));
    recv(call, bytes);
    CollectiveDesc sent;
    std::memcpy(&sent, bytes.data(), sizeof(CollectiveDesc));
    return sent;
  }

  void reply(const CollectiveDesc& call, bool answer) override {
    const Array byte = copy_of(&answer, 1);
    trade(call, kReplyTag, {byte}, only(call.peer, byte), none());
  }
  bool await_reply(const CollectiveDesc& call) override {
    const Array byte = new_bytes(1);
    trade(call, kReplyTag, {byte}, none(), only(call.peer, byte));
    return *byte.data<bool>();
  }

  std::unique_ptr<HostTransport> split(const CollectiveDesc& call,
                                       const std::vector<int>& members) override {
    std::vector<std::int64_t> unused(size_);
    gather_values<std::int64_t>(call, connection_->unused_tag, unused);
    const std::int64_t tag = std::ranges::max(unused);
    if (tag + kTagsOfGroup - 1 > connection_->network->last_tag()) {
      fail("[split] this MPI has tags for {} groups in a job; keep groups and reuse them",
           tag / kTagsOfGroup);
    }
    connection_->unused_tag = tag + kTagsOfGroup;

    std::vector<int> job_ranks(members.size());
    std::ranges::transform(members, job_ranks.begin(), [this](int rank) { return members_[rank]; });
    const auto rank = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
    return std::make_unique<NetTransport>(connection_, std::move(job_ranks), rank, tag);
  }

 private:
  std::int64_t slice() const { return kWindow / size_ / 64 * 64; }
  Chunks none() const { return Chunks(size_); }

  Chunks only(int rank, const Array& data) const {
    Chunks parts = none();
    parts[rank] = data.host_bytes();
    return parts;
  }

  Chunks divide(Bytes all, std::int64_t length) const {
    Chunks parts = none();
    for (int r = 0; r < size_; ++r) parts[r] = piece(all, r * length, length);
    return parts;
  }

  /// The one step that everything is made of: sends `out[r]` to each other rank r, and fills
  /// `in[r]` from it. All these bytes belong to `owners`.
  void trade(const CollectiveDesc& call, const std::vector<Array>& owners, const Chunks& out,
             const Chunks& in) const {
    trade(call, call.is_message() ? kMessageTag : kCollectiveTag, owners, out, in);
  }
  void trade(const CollectiveDesc& call, GroupTag purpose, const std::vector<Array>& owners,
             const Chunks& out, const Chunks& in) const {
    const int tag = tag_ + purpose;
    std::size_t longest = 0;
    for (int r = 0; r < size_; ++r) longest = std::max({longest, out[r].size(), in[r].size()});
    for (std::int64_t start = 0; std::cmp_less(start, longest); start += kWindow) {
      const std::unique_ptr<Messages> messages = connection_->network->messages(owners);
      // Each rank begins with its neighbour, so that not all turn to rank 0 first.
      for (int step = 1; step < size_; ++step) {
        const int r = (rank_ + step) % size_;
        const Bytes incoming = piece(in[r], start, kWindow);
        const Bytes outgoing = piece(out[r], start, kWindow);
        if (!incoming.empty()) messages->receive(members_[r], tag, incoming);
        if (!outgoing.empty()) messages->send(members_[r], tag, outgoing);
      }
      connection_->waiter.wait_polling(
          call, [&] { return messages->are_done(); }, [&] { return messages->missing(); });
    }
  }

  /// Gives each rank its slice of `owner`, and combines all ranks' slices for this one into `out`.
  void reduce(const CollectiveDesc& call, const Array& owner, const Chunks& slices,
              Bytes out) const {
    const Array inbox = new_bytes(std::ssize(out) * size_);
    const Chunks received = divide(inbox.host_bytes(), std::ssize(out));
    std::ranges::copy(slices[rank_], (size_ == 1 ? out : received[rank_]).begin());
    trade(call, {owner, inbox}, slices, received);
    if (size_ == 1 || out.empty()) return;
    std::vector<const std::byte*> inputs(size_);
    std::ranges::transform(received, inputs.begin(), [](Bytes part) { return part.data(); });
    combine(call.reduction, call.dtype, inputs, out.data(),
            std::ssize(out) / element_size(call.dtype));
  }

  template <class T>
  void gather_values(const CollectiveDesc& call, const T& own, std::span<T> all) const {
    const Array bytes = new_bytes(static_cast<std::int64_t>(all.size_bytes()));
    const Chunks parts = divide(bytes.host_bytes(), sizeof(T));
    std::memcpy(parts[rank_].data(), &own, sizeof(T));
    trade(call, {bytes}, Chunks(size_, parts[rank_]), parts);
    std::memcpy(all.data(), bytes.data(), all.size_bytes());
  }

  std::shared_ptr<Connection> connection_;
  std::vector<int> members_;  // The job's ranks.
  int rank_;
  int size_;
  int tag_;
  ImmediateStream stream_;
  std::vector<CollectiveDesc> calls_;
};

}  // namespace

std::unique_ptr<HostTransport> connect(std::shared_ptr<Network> network, const Waiter& waiter) {
  std::vector<int> members(waiter.job->size());
  std::iota(members.begin(), members.end(), 0);
  const auto connection = std::make_shared<Connection>();
  connection->network = std::move(network);
  connection->waiter = waiter;
  return std::make_unique<NetTransport>(connection, std::move(members), waiter.job_rank,
                                        kStatusTag + 1);
}

}  // namespace lockstep::detail::net
