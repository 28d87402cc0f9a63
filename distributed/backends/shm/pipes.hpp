#pragma once

#include <mutex>
#include <span>

#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::shm {

/// A bounded queue of bytes from each rank of a group to each other one, for send and recv.
class Pipes {
 public:
  /// The shared memory that a group of this size needs for them.
  static std::int64_t bytes_for(int size);

  /// `members` are the job's ranks. It and `waiter` must outlive this.
  Pipes(const Waiter& waiter, const GroupMembers& members, std::int64_t offset)
      : waiter_(waiter), members_(members), offset_(offset) {}

  // To and from `call.peer`.
  void write(const CollectiveDesc& desc, std::span<const std::byte> bytes);
  void read(const CollectiveDesc& desc, std::span<std::byte> bytes);
  /// A yes or no that goes the other way, from a pipe's reader to its writer.
  void reply(const CollectiveDesc& desc, bool answer);
  bool await_reply(const CollectiveDesc& desc);

 private:
  struct Pipe;
  Pipe& pipe(int from, int to);
  void wait_for_peer(const CollectiveDesc& desc, Doorbell& bell,
                     const Waiter::Condition& done) const;

  const Waiter& waiter_;
  const GroupMembers& members_;
  std::int64_t offset_;
  std::mutex mutex_;
  std::shared_ptr<std::byte> memory_;  // Mapped at first use: most groups never send.
};

}  // namespace lockstep::detail::shm
