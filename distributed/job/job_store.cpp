#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

/// Signals this close together count as one. A single Ctrl-C, or a kill of a process group, reaches
/// many processes, and some of them pass it on.
constexpr auto kSameSignalWithin = 1s;
constexpr auto kStopGrace = 5min;
constexpr std::int64_t kRecordsOffset = os::SharedMemory::kAlignment;

}  // namespace

// These two lie in shared memory. New shared memory is all zeros, so zero must be the right initial
// value of every field.
struct JobStore::Shared {
  int size;
  int cores;
  std::atomic<int> first_failed_plus_one;
  std::atomic<std::int64_t> reserved;
  std::atomic<int> stop_signal;
  std::atomic<Clock::time_point> stop_time;
  std::atomic<bool> report_claimed;
  std::array<std::uint8_t, 4096> changed_tensors;
};

struct JobStore::RankRecord {
  std::atomic<State> state;
  RankSlot slot;
  std::array<char, 4000> final_checksums;
  std::array<char, kMaxFailureBytes> failure;
};

template <class T>
std::shared_ptr<T> JobStore::map_array(std::int64_t offset, int count) const {
  return std::reinterpret_pointer_cast<T>(memory_.map(offset, count * std::int64_t{sizeof(T)}));
}

JobStore::JobStore(int ranks)
    : shared_(map_array<Shared>(0, 1)), records_(map_array<RankRecord>(kRecordsOffset, ranks)) {
  static_assert(sizeof(Shared) <= kRecordsOffset);
  shared_->size = ranks;
  shared_->cores = usable_cores();
}

JobStore::JobStore(Inherited inherited)
    : memory_(inherited.descriptor),
      shared_(map_array<Shared>(0, 1)),
      records_(map_array<RankRecord>(kRecordsOffset, size())) {}

std::int64_t JobStore::first_offset() const {
  return kRecordsOffset + os::SharedMemory::aligned(size() * std::int64_t{sizeof(RankRecord)});
}

JobStore::RankRecord& JobStore::record(int rank) const { return records_.get()[rank]; }
int JobStore::size() const { return shared_->size; }
int JobStore::cores() const { return shared_->cores; }
JobStore::RankSlot& JobStore::slot(int rank) const { return record(rank).slot; }
JobStore::State JobStore::state(int rank) const { return record(rank).state; }
std::string JobStore::failure(int rank) const { return record(rank).failure.data(); }

std::optional<int> JobStore::first_failed() const {
  const int plus_one = shared_->first_failed_plus_one;
  return plus_one == 0 ? std::nullopt : std::optional(plus_one - 1);
}

bool JobStore::all_are_done() const {
  for (int rank = 0; rank < size(); ++rank) {
    if (!slot(rank).is_done) return false;
  }
  return true;
}

void JobStore::mark_running(int rank) {
  State starting = State::Starting;
  record(rank).state.compare_exchange_strong(starting, State::Running);
}

std::span<std::uint8_t> JobStore::changed_tensors() const { return shared_->changed_tensors; }

std::string JobStore::final_checksums(int rank) const {
  return record(rank).final_checksums.data();
}

void JobStore::mark_finished(int rank, std::string_view checksums) {
  auto& text = record(rank).final_checksums;
  if (state(rank) == State::Running)
    checksums.copy(text.data(), checksums.substr(0, text.size() - 1).rfind('\n') + 1);
  State running = State::Running;
  record(rank).state.compare_exchange_strong(running, State::Finished);
}

void JobStore::mark_failed(int rank, std::string_view how) {
  if (state(rank) == State::Stopped) return;
  if (state(rank) != State::Failed) {
    auto& text = record(rank).failure;
    text[how.copy(text.data(), text.size() - 1)] = '\0';
    record(rank).state = State::Failed;
  }
  int nobody = 0;
  shared_->first_failed_plus_one.compare_exchange_strong(nobody, rank + 1);
}

void JobStore::mark_stopped(int rank) {
  if (state(rank) == State::Starting || state(rank) == State::Running)
    record(rank).state = State::Stopped;
}

bool JobStore::accepts_stop(int signal) {
  if (stop_signal() != 0) return Clock::now() - shared_->stop_time.load() < kSameSignalWithin;
  for (int rank = 0; rank < size(); ++rank) {
    if (slot(rank).has_stop_request) request_stop(signal);
  }
  return stop_signal() != 0;
}

void JobStore::request_stop(int signal) {
  if (stop_signal() != 0) return;
  shared_->stop_time = Clock::now();
  shared_->stop_signal = signal;
}

int JobStore::stop_signal() const { return shared_->stop_signal; }

bool JobStore::stop_is_overdue() const {
  return stop_signal() != 0 && Clock::now() - shared_->stop_time.load() > kStopGrace;
}

bool JobStore::claim_report() { return !shared_->report_claimed.exchange(true); }

std::int64_t JobStore::reserve(std::int64_t bytes) {
  return first_offset() + shared_->reserved.fetch_add(bytes);
}

std::shared_ptr<std::byte> JobStore::map(std::int64_t offset, std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(mappings_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<std::byte> mapping = mappings_[offset].lock();
  if (!mapping) mappings_[offset] = mapping = memory_.map(offset, bytes);
  return mapping;
}

}  // namespace lockstep::detail
