#include <lockstep/distributed/backends/shm/rounds.hpp>

namespace lockstep::detail::shm {

// The memory holds a table, two posted calls for each rank, and then two boxes for each.
struct Rounds::Table {
  alignas(128) Doorbell bell;
  std::atomic<int> departures;
};

struct Rounds::Posted {
  alignas(128) CollectiveDesc call;
};

std::int64_t Rounds::bytes_for(int size) {
  return static_cast<std::int64_t>(sizeof(Table) + (sizeof(Posted) + sizeof(Box)) * 2 * size);
}

Rounds::Rounds(const Waiter& waiter, const std::vector<int>& members, int rank, std::int64_t offset)
    : waiter_(waiter),
      members_(members),
      rank_(rank),
      size_(static_cast<int>(members.size())),
      memory_(waiter.job->map(offset, bytes_for(size_))),
      table_(reinterpret_cast<Table*>(memory_.get())),
      posted_(reinterpret_cast<Posted*>(table_ + 1)),
      boxes_(reinterpret_cast<Box*>(posted_ + std::int64_t{2} * size_)) {}

void Rounds::post(const CollectiveDesc& call) const {
  posted_[std::int64_t{2} * rank_ + (meetings_ + 1) % 2].call = call;
}

const CollectiveDesc& Rounds::call_from(int rank) const {
  return posted_[std::int64_t{2} * rank + meetings_ % 2].call;
}

bool Rounds::all_have_come() {
  while (first_missing_ < size_ && has_come(first_missing_)) ++first_missing_;
  return first_missing_ == size_;
}

void Rounds::meet(const CollectiveDesc& call) {
  outbox().meeting = meetings_ + 1;
  ++meetings_;
  first_missing_ = 0;
  // The last rank to come always sees all the others, since these atomics have one order.
  if (all_have_come()) return table_->bell.ring();
  waiter_.wait(
      call, table_->bell, [this] { return all_have_come(); },
      [this] {
        std::vector<int> missing;
        for (int rank = 0; rank < size_; ++rank) {
          if (!has_come(rank)) missing.push_back(members_[rank]);
        }
        return missing;
      });
}

bool Rounds::leave() { return ++table_->departures == size_; }

}  // namespace lockstep::detail::shm
