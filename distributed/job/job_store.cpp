#include <lockstep/core/threads.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// One Ctrl-C, or one kill of a process group, reaches many processes, and some pass it on.
constexpr auto kSameSignalWithin = 1s;
constexpr auto kStopGrace = 5min;

}  // namespace

/// New shared memory is all zeros, and zero is the right start for every field.
struct JobStore::Board {
  int size;
  int cores;
  std::atomic<int> first_failed_plus_one;
  std::atomic<std::int64_t> reserved;
  std::array<std::atomic<State>, kMaxRanks> states;
  std::atomic<int> stop_signal;
  std::atomic<Clock::time_point> stop_time;
  std::atomic<bool> report_claimed;
  std::array<RankSlot, kMaxRanks> seats;
  std::array<std::array<char, 4000>, kMaxRanks> failures;
};

std::int64_t JobStore::first_offset() {
  constexpr std::int64_t kOffset = 19 * os::SharedMemory::kAlignment;
  static_assert(sizeof(Board) <= kOffset);
  return kOffset;
}

JobStore::JobStore(int ranks)
    : board_memory_(memory_.map(0, sizeof(Board))),
      board_(reinterpret_cast<Board*>(board_memory_.get())) {
  board_->size = ranks;
  board_->cores = usable_cores();
}

JobStore::JobStore(Inherited inherited)
    : memory_(inherited.descriptor),
      board_memory_(memory_.map(0, sizeof(Board))),
      board_(reinterpret_cast<Board*>(board_memory_.get())) {}

int JobStore::size() const { return board_->size; }
int JobStore::cores() const { return board_->cores; }
JobStore::RankSlot& JobStore::slot(int rank) const { return board_->seats[rank]; }
JobStore::State JobStore::state(int rank) const { return board_->states[rank]; }
std::string JobStore::failure(int rank) const { return board_->failures[rank].data(); }

std::optional<int> JobStore::first_failed() const {
  const int plus_one = board_->first_failed_plus_one;
  return plus_one == 0 ? std::nullopt : std::optional(plus_one - 1);
}

void JobStore::mark_running(int rank) {
  State starting = State::Starting;
  board_->states[rank].compare_exchange_strong(starting, State::Running);
}

void JobStore::mark_finished(int rank) {
  State running = State::Running;
  board_->states[rank].compare_exchange_strong(running, State::Finished);
}

void JobStore::mark_failed(int rank, std::string_view how) {
  if (state(rank) == State::Stopped) return;
  if (state(rank) != State::Failed) {
    auto& text = board_->failures[rank];
    text[how.copy(text.data(), text.size() - 1)] = '\0';
    board_->states[rank] = State::Failed;
  }
  int nobody = 0;
  board_->first_failed_plus_one.compare_exchange_strong(nobody, rank + 1);
}

void JobStore::mark_stopped(int rank) {
  if (state(rank) == State::Starting || state(rank) == State::Running)
    board_->states[rank] = State::Stopped;
}

bool JobStore::accepts_stop(int signal) {
  if (stop_signal() != 0) return Clock::now() - board_->stop_time.load() < kSameSignalWithin;
  for (int rank = 0; rank < size(); ++rank) {
    if (slot(rank).has_stop_request) request_stop(signal);
  }
  return stop_signal() != 0;
}

void JobStore::request_stop(int signal) {
  if (stop_signal() != 0) return;
  board_->stop_time = Clock::now();
  board_->stop_signal = signal;
}

int JobStore::stop_signal() const { return board_->stop_signal; }

bool JobStore::stop_is_overdue() const {
  return stop_signal() != 0 && Clock::now() - board_->stop_time.load() > kStopGrace;
}

bool JobStore::claim_report() { return !board_->report_claimed.exchange(true); }

std::int64_t JobStore::reserve(std::int64_t bytes) {
  return first_offset() + board_->reserved.fetch_add(bytes);
}

std::shared_ptr<std::byte> JobStore::map(std::int64_t offset, std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(mappings_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<std::byte> mapping = mappings_[offset].lock();
  if (!mapping) mappings_[offset] = mapping = memory_.map(offset, bytes);
  return mapping;
}

}  // namespace lockstep::detail
