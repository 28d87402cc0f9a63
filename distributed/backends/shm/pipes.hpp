#pragma once

#include <mutex>
#include <span>

#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::shm {

/// A bounded queue of bytes in shared memory from each rank of a group to each other rank. Sends
/// and receives use them.
class Pipes {
 public:
  /// Returns the bytes of shared memory that the pipes of a group of `size` ranks need.
  static std::int64_t bytes_for(int size);

  /// The pipes lie at `offset` in the job's memory. `waiter` and `members` must outlive this
  /// object.
  Pipes(const Waiter& waiter, const GroupMembers& members, std::int64_t offset)
      : waiter_(waiter), members_(members), offset_(offset) {}

  // These write to and read from `peer`. They wait while the pipe is full or empty.
  void write(const CollectiveDesc& desc, int peer, std::span<const std::byte> bytes);
  void read(const CollectiveDesc& desc, int peer, std::span<std::byte> bytes);
  /// Sends a yes or no in the opposite direction, from a pipe's reader to its writer.
  void reply(int peer, bool answer);
  bool await_reply(const CollectiveDesc& desc, int peer);

 private:
  struct Pipe;
  Pipe& pipe(int from, int to);
  void wait_for_peer(const CollectiveDesc& desc, int peer, Doorbell& bell,
                     const Waiter::Condition& done) const;

  const Waiter& waiter_;
  const GroupMembers& members_;
  std::int64_t offset_;
  std::mutex mutex_;
  std::shared_ptr<std::byte> memory_;  // Mapped at first use, since most groups never send.
};

}  // namespace lockstep::detail::shm
