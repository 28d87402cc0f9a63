#pragma once

#include <lockstep/distributed/collectives/control_channel.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail::shm {

/// The one step that every collective is made of: each rank fills its outbox, all meet, and then
/// each may read the others'.
///
/// A rank has two outboxes and alternates between them, so one meeting per round is enough: by the
/// time it writes to an outbox again, all ranks have come to the meeting in between, and so have
/// finished reading it.
///
/// Two ranks swap their boxes instead: each writes to the one that it has just read. That one is in
/// its core's cache already, which halves the traffic between the cores. So in a pair, a rank must
/// not read its own box after a meeting, and must finish reading before it writes.
class Rounds {
 public:
  /// Small enough to stay in a core's cache. Larger tensors take several rounds.
  static constexpr std::int64_t kOutboxBytes = 128 << 10;
  /// The shared memory that a group of this size needs.
  static std::int64_t bytes_for(int size);

  struct Mailbox {
    // A rank that sees another's arrival has this whole cache line, and gets the rest of it free.
    alignas(128) std::atomic<std::int64_t> round;
    std::uint64_t digest;
    std::array<std::byte, 48> inline_bytes;

    alignas(128) std::array<std::byte, kOutboxBytes> bytes;
  };

  /// `members` are the job's ranks. It and `waiter` must outlive this.
  Rounds(const Waiter& waiter, const GroupMembers& members, std::int64_t offset);

  /// This rank's outbox for the coming meeting.
  Mailbox& outbox() const { return box(rank_, round_ + 1); }
  void barrier(const CollectiveDesc& desc);
  /// What `rank` brought to the last meeting.
  const Mailbox& from(int rank) const { return box(rank, round_); }

  /// Leaves a call for the coming meeting. It stays in this core's cache unless a rank asks for it.
  void post(const CollectiveDesc& desc) const;
  const CollectiveDesc& desc_from(int rank) const;

  /// Call once, at the end. True for the group's last rank to do so.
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
