#pragma once

#include <lockstep/distributed/shm/waiter.hpp>

namespace lockstep::detail::shm {

/// The one step that every collective is made of: each rank fills its outbox, all meet, and then
/// each may read everyone's.
///
/// A rank has two outboxes and alternates between them, so one meeting per round is enough: by the
/// time it writes to an outbox again, all ranks have come to the meeting in between, and so have
/// finished reading it.
class Rounds {
 public:
  /// Small enough to stay in a core's cache. Larger tensors take several rounds.
  static constexpr std::int64_t kOutboxBytes = 128 << 10;
  /// The shared memory that a group of this size needs.
  static std::int64_t bytes_for(int size);

  /// `members` are the job's ranks. It and `waiter` must outlive this.
  Rounds(const Waiter& waiter, const std::vector<int>& members, int rank, std::int64_t offset);

  /// This rank's outbox for the coming meeting.
  std::byte* outbox() const { return box(rank_, meetings_ + 1); }
  void meet(const Call& call);
  /// What `rank` brought to the last meeting.
  const std::byte* from(int rank) const { return box(rank, meetings_); }

  /// Call once, at the end. True for the group's last rank to do so.
  bool leave();

 private:
  struct Table;
  std::byte* box(int rank, std::int64_t meeting) const;

  const Waiter& waiter_;
  const std::vector<int>& members_;
  int rank_;
  std::shared_ptr<std::byte> memory_;
  Table* table_;
  std::int64_t meetings_ = 0;
};

}  // namespace lockstep::detail::shm
