// The shared-memory backend: a control channel and a CPU transport. Both pass their work on to the
// algorithms in group.hpp.

#include <lockstep/distributed/backends/shm/shm_transport.hpp>

namespace lockstep::detail::shm {
namespace {

class ShmTransport final : public BackendTransport {
 public:
  explicit ShmTransport(Group& group) : group_(group) {}

  void all_reduce(const CollectiveDesc& desc, const Array& data) override {
    group_.all_reduce(desc, desc.reduction, data.host_bytes());
  }
  void broadcast(const CollectiveDesc& desc, const Array& data) override {
    group_.broadcast(desc, desc.peer, data.host_bytes());
  }
  void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                  Starts starts) override {
    group_.all_gather(desc, part.host_bytes(), chunks_by_rank(whole, starts));
  }
  void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                      Starts starts) override {
    group_.reduce_scatter(desc, chunks_by_rank(whole, starts), part.host_bytes());
  }
  void send(const CollectiveDesc& desc, const Array& data) override {
    group_.pipes().write(desc, desc.peer, data.host_bytes());
  }
  void recv(const CollectiveDesc& desc, const Array& data) override {
    group_.pipes().read(desc, desc.peer, data.host_bytes());
  }

 private:
  Group& group_;
};

/// The control channel of one group. It owns the group's shared memory, which its transport uses
/// too.
class ShmChannel final : public ControlChannel {
 public:
  explicit ShmChannel(std::unique_ptr<Group> group)
      : ControlChannel(group->members), group_(std::move(group)) {}

  std::span<const CollectiveDesc> exchange(const CollectiveDesc& desc) override {
    return group_->exchange(desc);
  }
  std::span<const CollectiveDesc> exchange_for_all_reduce(const CollectiveDesc& desc,
                                                          const Array& data) override {
    return group_->exchange_for_all_reduce(desc, data.host_bytes());
  }

  void reply(const CollectiveDesc& desc, bool answer) override {
    group_->pipes().reply(desc.peer, answer);
  }
  bool await_reply(const CollectiveDesc& desc) override {
    return group_->pipes().await_reply(desc, desc.peer);
  }

  void check_alive(const CollectiveDesc& desc, std::chrono::milliseconds waited) const override {
    group_->waiter().check_alive(desc, waited);
  }

  std::unique_ptr<ControlChannel> split(const CollectiveDesc& desc,
                                        const std::vector<int>& ranks) override {
    return connect(group_->split(desc, ranks));
  }

  std::unique_ptr<Transport> connect_cpu() override {
    return std::make_unique<ShmTransport>(*group_);
  }

 private:
  void all_gather_bytes(const CollectiveDesc& desc, ConstBytes own, Bytes all) override {
    group_->all_gather(desc, own, equal_chunks(all, members.size()));
  }
  void send_bytes(const CollectiveDesc& desc, ConstBytes bytes) override {
    group_->pipes().write(desc, desc.peer, bytes);
  }
  void recv_bytes(const CollectiveDesc& desc, Bytes bytes) override {
    group_->pipes().read(desc, desc.peer, bytes);
  }

  std::unique_ptr<Group> group_;
};

}  // namespace

std::unique_ptr<ControlChannel> connect(std::unique_ptr<Group> group) {
  return std::make_unique<ShmChannel>(std::move(group));
}

std::unique_ptr<ControlChannel> connect(const Waiter& waiter) {
  return connect(
      std::make_unique<Group>(waiter, GroupMembers(waiter.job_rank, waiter.job->size())));
}

}  // namespace lockstep::detail::shm
