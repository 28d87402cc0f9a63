#pragma once

#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::shm {

/// Every shared-memory collective is a series of rounds. In a round, each rank fills its outbox,
/// all ranks pass a barrier, and then each may read what the others wrote.
///
/// A rank has two mailboxes and uses them as its outbox in turn, so one barrier per round is
/// enough. By the time it writes to a mailbox again, all ranks have reached the barrier in between,
/// and so have finished reading that mailbox.
///
/// A group of two ranks swaps mailboxes instead: each rank writes to the one that it has just read.
/// That one is already in its core's cache, which halves the traffic between the cores. So in such
/// a group, a rank must not read its own mailbox after a barrier, and must finish reading before it
/// writes.
class Rounds {
 public:
  /// An outbox is small enough to stay in a core's cache. Larger tensors take several rounds.
  static constexpr std::int64_t kOutboxBytes = 128 << 10;
  /// Returns the bytes of shared memory that the rounds of a group of `size` ranks need.
  static std::int64_t bytes_for(int size);

  struct Mailbox {
    // These three fields share a cache line. So a rank that reads `round`, to see whether the
    // writer has arrived, gets the other two at no extra cost.
    alignas(128) std::atomic<std::int64_t> round;
    std::uint64_t digest;
    std::array<std::byte, 48> inline_bytes;

    alignas(128) std::array<std::byte, kOutboxBytes> bytes;
  };

  /// The mailboxes lie at `offset` in the job's memory. `waiter` and `members` must outlive this
  /// object.
  Rounds(const Waiter& waiter, const GroupMembers& members, std::int64_t offset);

  /// Returns the mailbox that this rank fills before the next barrier.
  Mailbox& outbox() const { return box(rank_, round_ + 1); }
  /// Waits for all ranks, and so ends the round.
  void barrier(const CollectiveDesc& desc);
  /// Returns the mailbox that `rank` filled before the last barrier.
  const Mailbox& from(int rank) const { return box(rank, round_); }

  /// Publishes a description for the next barrier. It lies outside the mailbox, so it stays in this
  /// core's cache unless another rank reads it.
  void post(const CollectiveDesc& desc) const;
  /// Returns the description that `rank` posted before the last barrier.
  const CollectiveDesc& desc_from(int rank) const;

  /// Each rank calls this once, when it has finished with the group. Returns true for the last
  /// rank.
  bool leave();

 private:
  struct Header;
  struct DescSlot;

  Mailbox& box(int rank, std::int64_t round) const {
    return mailboxes_[size_ == 2 ? (rank + round) & 1 : std::int64_t{2} * rank + (round & 1)];
  }
  bool has_arrived(int rank) const { return rank == rank_ || from(rank).round >= round_; }
  bool all_have_arrived();

  const Waiter& waiter_;
  const GroupMembers& members_;
  int rank_ = members_.rank;
  int size_ = members_.size();
  std::shared_ptr<std::byte> memory_;
  Header* header_;
  DescSlot* desc_slots_;
  Mailbox* mailboxes_;
  std::int64_t round_ = 0;
  int first_missing_ = 0;
};

}  // namespace lockstep::detail::shm
