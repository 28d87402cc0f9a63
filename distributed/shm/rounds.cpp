#include <lockstep/distributed/shm/rounds.hpp>

namespace lockstep::detail::shm {

/// The outboxes follow this header.
struct Rounds::Table {
  struct Seat {
    alignas(64) std::atomic<std::int64_t> meetings;  // Only to say who is missing.
  };

  alignas(64) std::atomic<std::int64_t> arrivals;  // By all ranks, at all meetings so far.
  Doorbell bell;
  std::atomic<int> departures;
  std::array<Seat, Job::kMaxRanks> seats;
};

std::int64_t Rounds::bytes_for(int size) {
  return std::int64_t{sizeof(Table)} + 2 * kOutboxBytes * size;
}

Rounds::Rounds(const Waiter& waiter, const std::vector<int>& members, int rank, std::int64_t offset)
    : waiter_(waiter),
      members_(members),
      rank_(rank),
      memory_(waiter.job->map(offset, bytes_for(static_cast<int>(members.size())))),
      table_(reinterpret_cast<Table*>(memory_.get())) {}

std::byte* Rounds::box(int rank, std::int64_t meeting) const {
  return memory_.get() + sizeof(Table) + (std::int64_t{2} * rank + meeting % 2) * kOutboxBytes;
}

void Rounds::meet(const Call& call) {
  const std::int64_t everyone = ++meetings_ * std::ssize(members_);
  const bool last = ++table_->arrivals == everyone;
  table_->seats[rank_].meetings.store(meetings_, std::memory_order_relaxed);
  if (last) return table_->bell.ring();
  waiter_.wait(
      call, table_->bell, [&] { return table_->arrivals >= everyone; },
      [this] {
        std::vector<int> missing;
        for (std::size_t rank = 0; rank < members_.size(); ++rank) {
          if (table_->seats[rank].meetings < meetings_) missing.push_back(members_[rank]);
        }
        return missing;
      });
}

bool Rounds::leave() { return ++table_->departures == std::ssize(members_); }

}  // namespace lockstep::detail::shm
