#include <lockstep/distributed/backends/shm/rounds.hpp>

namespace lockstep::detail::shm {

// The memory holds a header, then two description slots for each rank, and then two mailboxes for
// each rank.
struct Rounds::Header {
  alignas(128) Doorbell bell;
  std::atomic<int> departures;
};

struct Rounds::DescSlot {
  alignas(128) CollectiveDesc desc;
};

std::int64_t Rounds::bytes_for(int size) {
  return static_cast<std::int64_t>(sizeof(Header) +
                                   (sizeof(DescSlot) + sizeof(Mailbox)) * 2 * size);
}

Rounds::Rounds(const Waiter& waiter, const GroupMembers& members, std::int64_t offset)
    : waiter_(waiter),
      members_(members),

      memory_(waiter.job->map(offset, bytes_for(size_))),
      header_(reinterpret_cast<Header*>(memory_.get())),
      desc_slots_(reinterpret_cast<DescSlot*>(header_ + 1)),
      mailboxes_(reinterpret_cast<Mailbox*>(desc_slots_ + std::int64_t{2} * size_)) {}

void Rounds::post(const CollectiveDesc& desc) const {
  desc_slots_[std::int64_t{2} * rank_ + (round_ + 1) % 2].desc = desc;
}

const CollectiveDesc& Rounds::desc_from(int rank) const {
  return desc_slots_[std::int64_t{2} * rank + round_ % 2].desc;
}

bool Rounds::all_have_arrived() {
  while (first_missing_ < size_ && has_arrived(first_missing_)) ++first_missing_;
  return first_missing_ == size_;
}

void Rounds::barrier(const CollectiveDesc& desc) {
  outbox().round = round_ + 1;
  ++round_;
  first_missing_ = 0;
  // The last rank to arrive wakes the others. It is sure to see that they have arrived, because
  // these atomics are sequentially consistent.
  if (all_have_arrived()) return header_->bell.ring();
  waiter_.wait(
      desc, header_->bell, [this] { return all_have_arrived(); },
      [this] {
        std::vector<int> missing;
        for (int rank = 0; rank < size_; ++rank) {
          if (!has_arrived(rank)) missing.push_back(members_.job_ranks[rank]);
        }
        return missing;
      });
}

bool Rounds::leave() { return ++header_->departures == size_; }

}  // namespace lockstep::detail::shm
