// The network backend: a control channel and a CPU transport, built from point-to-point messages.
// MPI's own collectives could not say which rank is missing, and would add in an order of their
// choice. These give the same bits as the shared-memory backend.

#include <utility>

#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/combine.hpp>
#include <lockstep/distributed/backends/net/net_transport.hpp>

namespace lockstep::detail::net {
namespace {

/// The longest message, and the most that a reduction receives at a time. Messages need a limit
/// because MPI counts their bytes in an int.
constexpr std::int64_t kMaxMessageBytes = 4 << 20;

Array new_bytes(std::int64_t count) { return Array::empty({count}, DType::UInt8); }

Array copy_of(std::span<const std::byte> bytes) {
  return kernels::from_host(bytes.data(), {std::ssize(bytes)}, DType::UInt8);
}

/// Divides `all` into `count` chunks of `length` bytes. The last ones may be shorter or empty.
Chunks divide(Bytes all, int count, std::int64_t length) {
  Chunks chunks(count);
  for (int r = 0; r < count; ++r) chunks[r] = chunk_at(all, r * length, length);
  return chunks;
}

/// Each group has its own range of message tags. It does not get an MPI communicator, because
/// creating one blocks, and could not be abandoned if a rank failed.
enum GroupTag : std::uint8_t { kCollectiveTag, kPointToPointTag, kReplyTag, kTagsOfGroup };

/// The state that all channels of one rank share.
struct Connection {
  std::shared_ptr<Network> network;
  Waiter waiter;
  std::atomic<std::int64_t> unused_tag = kStatusTag + 1 + kTagsOfGroup;
};

/// The control channel of one group. It owns the group's tags, which its transport uses too.
class NetChannel final : public ControlChannel {
 public:
  NetChannel(std::shared_ptr<Connection> connection, GroupMembers group, int first_tag)
      : ControlChannel(std::move(group)), connection_(std::move(connection)), tag_(first_tag) {}

  std::span<const CollectiveDesc> exchange(const CollectiveDesc& desc) override {
    return descs_ = all_gather_value(desc, desc);
  }

  void reply(const CollectiveDesc& desc, bool answer) override {
    send(desc, kReplyTag, copy_of(std::as_bytes(std::span(&answer, 1))));
  }
  bool await_reply(const CollectiveDesc& desc) override {
    const Array byte = new_bytes(1);
    recv(desc, kReplyTag, byte);
    return *byte.data<bool>();
  }

  void check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const override {
    connection_->waiter.check_alive(desc, waited);
  }

  std::unique_ptr<ControlChannel> split(const CollectiveDesc& desc,
                                        const std::vector<int>& ranks) override {
    // The new groups take the first tags that no rank of this group has used.
    const std::int64_t tag =
        std::ranges::max(all_gather_value(desc, connection_->unused_tag.load()));
    if (tag + kTagsOfGroup - 1 > connection_->network->last_tag()) {
      fail("[split] this MPI has tags for {} groups in a job; keep groups and reuse them",
           tag / kTagsOfGroup);
    }
    connection_->unused_tag = tag + kTagsOfGroup;
    return std::make_unique<NetChannel>(connection_, members.subset(ranks), tag);
  }

  std::unique_ptr<Transport> connect_cpu() override;

  /// Sends `out[r]` to each other rank r, and receives `in[r]` from it. Every operation of this
  /// backend is built from this step. `owners` are the arrays that hold all these bytes.
  void all_to_all(const CollectiveDesc& desc, GroupTag purpose, const std::vector<Array>& owners,
                  const Chunks& out, const Chunks& in) const {
    std::size_t longest = 0;
    for (int r = 0; r < members.size(); ++r)
      longest = std::max({longest, out[r].size(), in[r].size()});
    for (std::int64_t start = 0; std::cmp_less(start, longest); start += kMaxMessageBytes) {
      const std::unique_ptr<Messages> messages = connection_->network->messages(owners);
      // Each rank starts with its neighbour, so that they do not all send to rank 0 first.
      for (int step = 1; step < members.size(); ++step) {
        const int r = (members.rank + step) % members.size();
        const Bytes incoming = chunk_at(in[r], start, kMaxMessageBytes);
        const Bytes outgoing = chunk_at(out[r], start, kMaxMessageBytes);
        if (!incoming.empty()) messages->receive(members.job_ranks[r], tag_ + purpose, incoming);
        if (!outgoing.empty()) messages->send(members.job_ranks[r], tag_ + purpose, outgoing);
      }
      connection_->waiter.wait_polling(
          desc, [&] { return messages->are_done(); }, [&] { return messages->missing(); });
    }
  }

  void send(const CollectiveDesc& desc, GroupTag purpose, const Array& data) const {
    all_to_all(desc, purpose, {data}, only(desc.peer, data), Chunks(members.size()));
  }
  void recv(const CollectiveDesc& desc, GroupTag purpose, const Array& data) const {
    all_to_all(desc, purpose, {data}, Chunks(members.size()), only(desc.peer, data));
  }

  /// Sends this rank's chunk of `owner` to all the others, and receives theirs.
  void all_gather(const CollectiveDesc& desc, const Array& owner, const Chunks& chunks) const {
    all_to_all(desc, kCollectiveTag, {owner}, Chunks(members.size(), chunks[members.rank]), chunks);
  }

 private:
  // These three go through an Array, because a message that is abandoned must keep its buffer.
  void all_gather_bytes(const CollectiveDesc& desc, ConstBytes own, Bytes all) override {
    const Array buffer = new_bytes(std::ssize(all));
    const Chunks chunks = divide(buffer.host_bytes(), members.size(), std::ssize(own));
    std::ranges::copy(own, chunks[members.rank].begin());
    all_gather(desc, buffer, chunks);
    std::ranges::copy(buffer.host_bytes(), all.begin());
  }
  void send_bytes(const CollectiveDesc& desc, ConstBytes bytes) override {
    send(desc, kPointToPointTag, copy_of(bytes));
  }
  void recv_bytes(const CollectiveDesc& desc, Bytes bytes) override {
    const Array buffer = new_bytes(std::ssize(bytes));
    recv(desc, kPointToPointTag, buffer);
    std::ranges::copy(buffer.host_bytes(), bytes.begin());
  }

  /// Returns chunks that are all empty, except that the one for `rank` is the whole of `data`.
  Chunks only(int rank, const Array& data) const {
    Chunks chunks(members.size());
    chunks[rank] = data.host_bytes();
    return chunks;
  }

  std::shared_ptr<Connection> connection_;
  int tag_;
  std::vector<CollectiveDesc> descs_;
};

class NetTransport final : public BackendTransport {
 public:
  explicit NetTransport(const NetChannel& channel) : channel_(channel) {}

  void all_reduce(const CollectiveDesc& desc, const Array& data) override {
    if (size_ == 1) return;
    for (std::int64_t start = 0; start < data.bytes(); start += slice() * size_) {
      const Bytes chunk = chunk_at(data.host_bytes(), start, slice() * size_);
      if (std::ssize(chunk) <= kSmallAllReduceBytes) {
        reduce(desc, data, Chunks(size_, chunk), chunk);
        continue;
      }
      // Each rank reduces one slice, and then all collect the slices.
      const Chunks slices = divide(chunk, size_, ((std::ssize(chunk) - 1) / size_ / 64 + 1) * 64);
      reduce(desc, data, slices, slices[rank_]);
      channel_.all_gather(desc, data, slices);
    }
  }

  void broadcast(const CollectiveDesc& desc, const Array& data) override {
    if (rank_ != desc.peer) return channel_.recv(desc, kCollectiveTag, data);
    channel_.all_to_all(desc, kCollectiveTag, {data}, Chunks(size_, data.host_bytes()),
                        Chunks(size_));
  }

  void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                  Starts starts) override {
    const Chunks parts = chunks_by_rank(whole, starts).first;
    if (part.data() != parts[rank_].data())
      std::ranges::copy(part.host_bytes(), parts[rank_].begin());
    channel_.all_gather(desc, whole, parts);
  }

  void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                      Starts starts) override {
    const auto [parts, longest] = chunks_by_rank(whole, starts);
    for (std::int64_t start = 0; start < longest; start += slice()) {
      Chunks slices(size_);
      for (int r = 0; r < size_; ++r) slices[r] = chunk_at(parts[r], start, slice());
      reduce(desc, whole, slices, chunk_at(part.host_bytes(), start, slice()));
    }
  }

  void send(const CollectiveDesc& desc, const Array& data) override {
    channel_.send(desc, kPointToPointTag, data);
  }
  void recv(const CollectiveDesc& desc, const Array& data) override {
    channel_.recv(desc, kPointToPointTag, data);
  }

 private:
  /// The most bytes that this rank receives from one peer in one step of a reduction.
  std::int64_t slice() const { return kMaxMessageBytes / size_ / 64 * 64; }

  /// Sends each rank its slice of `owner`, and combines the slices that this rank receives into
  /// `out`.
  void reduce(const CollectiveDesc& desc, const Array& owner, const Chunks& slices,
              Bytes out) const {
    const Array inbox = new_bytes(std::ssize(out) * size_);
    const Chunks received = divide(inbox.host_bytes(), size_, std::ssize(out));
    std::ranges::copy(slices[rank_], (size_ == 1 ? out : received[rank_]).begin());
    channel_.all_to_all(desc, kCollectiveTag, {owner, inbox}, slices, received);
    if (size_ == 1 || out.empty()) return;
    std::vector<const std::byte*> inputs(size_);
    std::ranges::transform(received, inputs.begin(), [](Bytes part) { return part.data(); });
    combine(desc.reduction, desc.dtype, inputs, out.data(),
            std::ssize(out) / element_size(desc.dtype));
  }

  const NetChannel& channel_;
  int rank_ = channel_.members.rank;
  int size_ = channel_.members.size();
};

std::unique_ptr<Transport> NetChannel::connect_cpu() {
  return std::make_unique<NetTransport>(*this);
}

}  // namespace

std::unique_ptr<ControlChannel> connect(std::shared_ptr<Network> network, const Waiter& waiter) {
  const auto connection = std::make_shared<Connection>(std::move(network), waiter);
  return std::make_unique<NetChannel>(connection, GroupMembers(waiter.job_rank, waiter.job->size()),
                                      kStatusTag + 1);
}

}  // namespace lockstep::detail::net
