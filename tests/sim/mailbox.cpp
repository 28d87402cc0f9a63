#include "mailbox.hpp"

#include <atomic>
#include <climits>

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "machine.hpp"

namespace sim {
namespace {

constexpr int kMaxRanks = 32;
constexpr std::size_t kMaxMessageBytes = 128 << 20;

std::string own_descriptors() { return "/proc/" + std::to_string(getpid()) + "/fd/"; }

}  // namespace

struct Mailbox::Slot {
  std::size_t length;
  char bytes[kMaxMessageBytes];
};

/// The layout of the shared memory. It is huge, but only the pages that are written take memory.
struct Mailbox::Board {
  /// Even and odd rounds have separate counters and slots. Two sets are enough: a rank posts round
  /// r only after all have posted round r - 1, and so after all have finished reading round r - 2.
  std::atomic<unsigned> posts[2];
  Slot slots[kMaxRanks][2];
};

std::string Mailbox::make_memory() {
  const int descriptor = memfd_create("mailbox", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, sizeof(Board)) != 0) fault("cannot make a mailbox");
  return own_descriptors() + std::to_string(descriptor);
}

Mailbox::Mailbox(const std::string& path, int rank, int size) : rank_(rank), size_(size) {
  if (size > kMaxRanks) fault("a communicator has more ranks than are simulated");
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  // The process that made the id may have died. Real NCCL would keep trying to reach it, so imitate
  // that with private memory, where no other rank's message ever arrives.
  if (memory == MAP_FAILED) {
    memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  }
  close(descriptor);
  board_ = static_cast<Board*>(memory);
  if (path.starts_with(own_descriptors()))
    own_descriptor_ = std::stoi(path.substr(own_descriptors().size()));
}

Mailbox::~Mailbox() {
  munmap(board_, sizeof(Board));
  if (own_descriptor_ >= 0) close(own_descriptor_);
}

Mailbox::Slot& Mailbox::slot(int rank) const { return board_->slots[rank][round_ % 2]; }

void Mailbox::post(const std::string& message) {
  if (message.size() > kMaxMessageBytes) fault("a collective is longer than those simulated");
  ++round_;
  slot(rank_).length = message.copy(slot(rank_).bytes, message.size());
  std::atomic<unsigned>& posts = board_->posts[round_ % 2];
  if (++posts % size_ == 0) syscall(SYS_futex, &posts, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

std::optional<std::vector<std::string>> Mailbox::collect() const {
  if (board_->posts[round_ % 2] < (round_ + 1) / 2 * size_) return std::nullopt;
  std::vector<std::string> messages;
  messages.reserve(size_);
  for (int rank = 0; rank < size_; ++rank)
    messages.emplace_back(slot(rank).bytes, slot(rank).length);
  return messages;
}

void Mailbox::await_round() const {
  const timespec limit{.tv_sec = 0, .tv_nsec = 1'000'000};
  std::atomic<unsigned>& posts = board_->posts[round_ % 2];
  if (const unsigned seen = posts; seen < (round_ + 1) / 2 * size_)
    syscall(SYS_futex, &posts, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

}  // namespace sim
