// The network backend: a control channel and a CPU transport for a group on several hosts. Its
// collectives are in hierarchy.hpp, and are built from point-to-point messages. A library's own
// collectives could not say which rank is missing, and would add in an order of their choice.

#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/net/hierarchy.hpp>
#include <lockstep/distributed/backends/net/net_transport.hpp>
#include <lockstep/distributed/backends/shm/shm_transport.hpp>

namespace lockstep::detail::net {
namespace {

/// Each group has its own range of message tags. It does not get an MPI communicator, because
/// creating one blocks, and could not be abandoned if a rank failed.
enum GroupTag : std::uint8_t {
  kCollectiveTag,
  kPointToPointTag,
  kReadyTag,
  kReplyTag,
  kTagsOfGroup
};

/// The state that all channels of one rank share.
struct RankState {
  std::shared_ptr<Network> network;
  Waiter waiter;
  std::vector<int> hosts;
  std::atomic<std::int64_t> unused_tag = int{kFirstGroupTag} + int{kTagsOfGroup};
};

/// The control channel of one group. It owns the group's tags, which its transport uses too.
class NetChannel final : public ControlChannel {
 public:
  NetChannel(std::shared_ptr<RankState> state, GroupMembers group,
             std::unique_ptr<shm::Group> local, int first_tag)
      : ControlChannel(std::move(group)),
        state_(std::move(state)),
        tag_(first_tag),
        hierarchy_(members, {members, state_->hosts}, std::move(local), link(kCollectiveTag)) {}

  std::span<const CollectiveDesc> exchange(const CollectiveDesc& desc) override {
    if (!hierarchy_.agree(desc)) return descs_ = all_gather_value(desc, desc);
    // The others' descriptions equal this rank's, except in their shares of the batch.
    CollectiveDesc same = desc;
    same.batch.reset();
    descs_.assign(members.size(), same);
    return descs_;
  }

  std::span<const CollectiveDesc> exchange_for_all_reduce(const CollectiveDesc& desc,
                                                          const Array& data) override {
    if (hierarchy_.agree(desc, data.bytes() <= kSmallBytes ? data.host_bytes() : Bytes()))
      return {};
    return descs_ = all_gather_value(desc, desc);
  }

  void reply(const CollectiveDesc& desc, bool answer) override {
    if (is_local(desc)) return pipes().reply(local_peer(desc), answer);
    send_copy(desc, kReplyTag, std::as_bytes(std::span(&answer, 1)));
  }
  bool await_reply(const CollectiveDesc& desc) override {
    if (is_local(desc)) return pipes().await_reply(desc, local_peer(desc));
    const Array byte = new_bytes(1);
    recv(desc, kReplyTag, byte);
    return *byte.data<bool>();
  }

  void check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const override {
    state_->waiter.check_alive(desc, waited);
  }

  std::unique_ptr<ControlChannel> split(const CollectiveDesc& desc,
                                        const std::vector<int>& ranks) override {
    // The new groups take the first tags that no rank of this group has used.
    const std::int64_t tag = std::ranges::max(all_gather_value(desc, state_->unused_tag.load()));
    if (tag + kTagsOfGroup - 1 > state_->network->last_tag()) {
      fail("[split] the network has tags for {} groups in a job; keep groups and reuse them",
           tag / kTagsOfGroup);
    }
    state_->unused_tag = tag + kTagsOfGroup;

    std::vector<int> local_ranks;
    for (const int rank : ranks) {
      if (hierarchy_.is_local(rank))
        local_ranks.push_back(hierarchy_.placement().local_rank_of[rank]);
    }
    std::unique_ptr<shm::Group> local = hierarchy_.local().split(desc, local_ranks);
    if (local_ranks.size() == ranks.size()) return shm::connect(std::move(local));
    return std::make_unique<NetChannel>(state_, members.subset(ranks), std::move(local), tag);
  }

  std::unique_ptr<Transport> connect_cpu() override;

 private:
  friend class NetTransport;

  Link link(GroupTag purpose) const { return {*state_->network, state_->waiter, tag_ + purpose}; }
  bool is_local(const CollectiveDesc& desc) const { return hierarchy_.is_local(desc.peer); }
  int local_peer(const CollectiveDesc& desc) const {
    return hierarchy_.placement().local_rank_of[desc.peer];
  }
  shm::Pipes& pipes() const { return hierarchy_.local().pipes(); }

  // Large data waits until its receiver is ready, so that it cannot pile up in the receiver's
  // memory.
  void send(const CollectiveDesc& desc, GroupTag purpose, const Array& data) const {
    if (is_local(desc)) return pipes().write(desc, local_peer(desc), data.host_bytes());
    if (data.bytes() > kSmallBytes) recv(desc, kReadyTag, new_bytes(1));
    link(purpose).transfer(desc, {data}, {{members.job_ranks[desc.peer], data.host_bytes()}}, {});
  }
  void recv(const CollectiveDesc& desc, GroupTag purpose, const Array& data) const {
    if (is_local(desc)) return pipes().read(desc, local_peer(desc), data.host_bytes());
    if (data.bytes() > kSmallBytes) send_copy(desc, kReadyTag, std::array<std::byte, 1>{});
    link(purpose).transfer(desc, {data}, {}, {{members.job_ranks[desc.peer], data.host_bytes()}});
  }

  // Plain bytes go through an Array, because a message that is abandoned must keep its buffer.
  void send_copy(const CollectiveDesc& desc, GroupTag purpose, ConstBytes bytes) const {
    const Array buffer = new_bytes(std::ssize(bytes));
    std::ranges::copy(bytes, buffer.host_bytes().begin());
    send(desc, purpose, buffer);
  }
  void send_bytes(const CollectiveDesc& desc, ConstBytes bytes) override {
    send_copy(desc, kPointToPointTag, bytes);
  }
  void recv_bytes(const CollectiveDesc& desc, Bytes bytes) override {
    const Array buffer = new_bytes(std::ssize(bytes));
    recv(desc, kPointToPointTag, buffer);
    std::ranges::copy(buffer.host_bytes(), bytes.begin());
  }
  void all_gather_bytes(const CollectiveDesc& desc, ConstBytes own, Bytes all) override {
    hierarchy_.all_gather(desc, own, equal_chunks(all, members.size()));
  }

  std::shared_ptr<RankState> state_;
  int tag_;
  Hierarchy hierarchy_;
  std::vector<CollectiveDesc> descs_;
};

class NetTransport final : public BackendTransport {
 public:
  explicit NetTransport(NetChannel& channel) : channel_(channel) {}

  void all_reduce(const CollectiveDesc& desc, const Array& data) override {
    channel_.hierarchy_.all_reduce(desc, data);
  }
  void broadcast(const CollectiveDesc& desc, const Array& data) override {
    channel_.hierarchy_.broadcast(desc, data);
  }
  void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                  Starts starts) override {
    channel_.hierarchy_.all_gather(desc, part.host_bytes(), chunks_by_rank(whole, starts));
  }
  void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                      Starts starts) override {
    channel_.hierarchy_.reduce_scatter(desc, chunks_by_rank(whole, starts), part.host_bytes());
  }
  void send(const CollectiveDesc& desc, const Array& data) override {
    channel_.send(desc, kPointToPointTag, data);
  }
  void recv(const CollectiveDesc& desc, const Array& data) override {
    channel_.recv(desc, kPointToPointTag, data);
  }

 private:
  NetChannel& channel_;
};

std::unique_ptr<Transport> NetChannel::connect_cpu() {
  return std::make_unique<NetTransport>(*this);
}

}  // namespace

std::unique_ptr<ControlChannel> connect(const std::shared_ptr<Network>& network, Waiter waiter) {
  const GroupMembers world(waiter.job_rank, waiter.job->size());
  // A job on one host uses the network only if it was told to, so each rank then counts as a host.
  const std::vector<int>& hosts =
      std::ranges::max(network->hosts()) == 0 ? world.job_ranks : network->hosts();
  waiter.waits_through_others = true;
  const Placement placement(world, hosts);
  auto local = std::make_unique<shm::Group>(
      waiter, world.subset(placement.ranks_on[placement.host_of[world.rank]]));
  return std::make_unique<NetChannel>(std::make_shared<RankState>(network, waiter, hosts), world,
                                      std::move(local), kFirstGroupTag);
}

}  // namespace lockstep::detail::net
