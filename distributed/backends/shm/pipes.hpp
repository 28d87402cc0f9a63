#pragma once

#include <mutex>
#include <span>

#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::shm {

/// A bounded queue of bytes from each rank of a group to each other one, for send and recv.
class Pipes {
 public:
  /// The shared memory that a group of this size needs for them.
  static std::int64_t bytes_for(int size);

  /// `members` are the job's ranks. It and `waiter` must outlive this.
  Pipes(const Waiter& waiter, const std::vector<int>& members, int rank, std::int64_t offset)
      : waiter_(waiter), members_(members), rank_(rank), offset_(offset) {}

  // To and from `call.peer`.
  void write(const CollectiveDesc& call, std::span<const std::byte> bytes);
  void read(const CollectiveDesc& call, std::span<std::byte> bytes);
  /// A yes or no that goes the other way, from a pipe's reader to its writer.
  void reply(const CollectiveDesc& call, bool answer);
  bool await_reply(const CollectiveDesc& call);

 private:
  struct Pipe;
  Pipe& pipe(int from, int to);
  int size() const { return static_cast<int>(members_.size()); }

  const Waiter& waiter_;
  const std::vector<int>& members_;
  int rank_;
  std::int64_t offset_;
  std::mutex mutex_;
  std::shared_ptr<std::byte> memory_;  // Mapped at first use: most groups never send.
};

}  // namespace lockstep::detail::shm
