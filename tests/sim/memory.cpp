// The simulated device memory, pinned memory and copies, and the check for races between streams.

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include <sys/mman.h>
#include <unistd.h>

#include "machine.hpp"
#include "traffic.hpp"

namespace sim {
namespace {

constexpr std::size_t kArenaBytes = std::size_t{1} << 36;
constexpr std::size_t kGap = 1 << 16;

std::size_t device_bytes() {
  const char* mebibytes = std::getenv("LOCKSTEP_SIM_MEMORY_MB");
  return (mebibytes != nullptr ? std::strtoull(mebibytes, nullptr, 10) : 1024) << 20;
}

struct Access {
  std::byte* begin;
  std::byte* end;
  bool write;
  int stream;
  std::int64_t tick;
  std::string name;
};

struct Block {
  std::byte* start;
  std::size_t bytes;
  int device;  ///< -1 for pinned memory.
  std::vector<Access> history = {};
  int copies_in_flight = 0;

  bool holds(const std::byte* first, std::size_t count) const {
    return first >= start && first + count <= start + bytes;
  }
  void protect(int protection) const { mprotect(start, bytes, protection); }
};

/// The address range that all blocks come from. Addresses are never reused, and there are gaps
/// between blocks, so a dangling or out-of-bounds pointer does not land in another block.
struct Arena {
  std::byte* base = static_cast<std::byte*>(
      mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used = kGap;
  std::map<const std::byte*, Block> blocks;

  bool contains(const void* address) const {
    return address >= base && address < base + kArenaBytes;
  }

  Block* find(const void* address) {
    const auto* byte = static_cast<const std::byte*>(address);
    const auto after = blocks.upper_bound(byte);
    if (after == blocks.begin()) return nullptr;
    Block& block = std::prev(after)->second;
    return block.holds(byte, 1) ? &block : nullptr;
  }

  std::size_t free_bytes(int device) const {
    std::size_t left = device_bytes();
    for (const auto& [start, block] : blocks) left -= block.device == device ? block.bytes : 0;
    return left;
  }

  void* allocate(std::size_t bytes, int device) {
    ++machine().counters.allocations;
    const Block block{base + used, bytes, device};
    used += (bytes / kGap + 2) * kGap;
    if (used > kArenaBytes) fault("the simulator has run out of addresses");
    block.protect(PROT_READ | PROT_WRITE);
    std::memset(block.start, 0xff, bytes);  // All ones is NaN, which exposes a read before a write.
    if (device >= 0) block.protect(PROT_NONE);
    blocks.emplace(block.start, block);
    return block.start;
  }
};

Arena& arena();

void explain_segfault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (arena().contains(info->si_addr)) {
    const Block* block = arena().find(info->si_addr);
    fault(block != nullptr && block->device < 0
              ? "a pinned buffer was refilled before the host had waited for its copy"
              : "the host touched device memory");
  }
  std::signal(SIGSEGV, SIG_DFL);
}

Arena& arena() {
  static auto* const instance = [] {
    struct sigaction action = {};
    action.sa_sigaction = explain_segfault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr);
    return new Arena;
  }();
  return *instance;
}

Stream& checked_stream(const std::string& name, cudaStream_t stream) {
  if (stream == nullptr) fault(name + " used the default stream");
  if (stream->capture) fault(name + " is not simulated during capture");
  if (stream->device != current_device()) fault(name + " ran with the wrong current device");
  return *stream;
}

/// The pinned buffer stays read-only until the host has waited, so refilling it too early faults.
void upload(Operation& copy, void* to, const void* from, std::size_t bytes) {
  Block* pinned = arena().find(from);
  if (pinned == nullptr || !pinned->holds(static_cast<const std::byte*>(from), bytes) ||
      pinned->device >= 0) {
    fault("an asynchronous upload came from memory that is not pinned");
  }
  copy.writes(to, bytes);
  std::memcpy(to, from, bytes);
  ++pinned->copies_in_flight;
  pinned->protect(PROT_READ);
  copy.when_host_has_waited([pinned] {
    if (--pinned->copies_in_flight == 0) pinned->protect(PROT_READ | PROT_WRITE);
  });
}

/// The destination holds garbage until the host has waited for the copy.
void download(Operation& copy, void* to, const void* from, std::size_t bytes) {
  copy.reads(from, bytes);
  const auto* first = static_cast<const std::byte*>(from);
  copy.when_host_has_waited([to, data = std::vector(first, first + bytes)] {
    std::memcpy(to, data.data(), data.size());
  });
  std::memset(to, 0xff, bytes);
}

}  // namespace

bool is_device_address(const void* address) { return arena().contains(address); }

/// The range of one block that an operation reads or writes.
struct Operation::Use {
  Block* block;
  std::byte* begin;
  std::byte* end;
  bool write;
  bool accessible;
};

Operation::Operation(const char* name, cudaStream_t stream)
    : name_(name), stream_(checked_stream(name, stream)) {
  stream_.clock.merge(machine().host);
  ++stream_.clock.ticks[stream_.id];
}

void Operation::uses(const void* start, std::size_t bytes, bool write, bool accessible) {
  auto* first = static_cast<std::byte*>(const_cast<void*>(start));
  for (Use& use : uses_) {
    if (use.write != write || !use.block->holds(first, bytes)) continue;
    use.begin = std::min(use.begin, first);
    use.end = std::max(use.end, first + bytes);
    return;
  }
  if (bytes == 0) return;
  if (!is_device_address(start)) fault(name_ + " was given host memory");
  Block* block = arena().find(start);
  if (block == nullptr || !block->holds(first, bytes)) fault(name_ + " went out of bounds");
  if (block->device != stream_.device) fault(name_ + " used memory that is not its device's");
  if (accessible) block->protect(PROT_READ | PROT_WRITE);
  uses_.push_back({block, first, first + bytes, write, accessible});
}

Operation::~Operation() {
  for (const Use& use : uses_) {
    if (use.accessible) use.block->protect(PROT_NONE);
    std::erase_if(use.block->history, [&](const Access& past) {
      const bool ordered = stream_.clock.has_seen(past.stream, past.tick);
      if (!ordered && (use.write || past.write) && use.begin < past.end && past.begin < use.end) {
        fault(name_ + " and " + past.name +
              " used the same memory on two streams, with no event between them");
      }
      const bool covered = use.begin <= past.begin && past.end <= use.end;
      return ordered && covered && (use.write || !past.write);
    });
    use.block->history.push_back(
        {use.begin, use.end, use.write, stream_.id, stream_.tick(), name_});
  }
}

void Operation::when_host_has_waited(std::function<void()> action) {
  machine().deferred.push_back({stream_.id, stream_.tick(), std::move(action)});
}

}  // namespace sim

using namespace sim;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  const std::scoped_lock lock(machine().mutex);
  forbid_during_capture("cudaMalloc");
  if (bytes > arena().free_bytes(current_device())) return remember(cudaErrorMemoryAllocation);
  *block = arena().allocate(bytes, current_device());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  const std::scoped_lock lock(machine().mutex);
  forbid_during_capture("cudaHostAlloc");
  current_device();
  *block = arena().allocate(bytes, -1);
  return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
  const std::scoped_lock lock(machine().mutex);
  forbid_during_capture("cudaFree");
  current_device();
  const Block* block = arena().find(start);
  if (block == nullptr || block->start != start) fault("cudaFree was given what is not a block");
  madvise(start, block->bytes, MADV_DONTNEED);
  arena().blocks.erase(static_cast<std::byte*>(start));
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free_bytes, std::size_t* total_bytes) {
  const std::scoped_lock lock(machine().mutex);
  *free_bytes = arena().free_bytes(current_device());
  *total_bytes = device_bytes();
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::scoped_lock lock(machine().mutex);
  const Block* block = arena().find(address);
  *attributes = {};
  attributes->type = block == nullptr    ? cudaMemoryTypeUnregistered
                     : block->device < 0 ? cudaMemoryTypeHost
                                         : cudaMemoryTypeDevice;
  if (block != nullptr) attributes->device = block->device;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* start, int value, std::size_t bytes, cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  if (captured(stream, [=](cudaStream_t other) { cudaMemsetAsync(start, value, bytes, other); }))
    return cudaSuccess;
  count_launch("cudaMemsetAsync", static_cast<std::int64_t>(bytes));
  Operation fill("cudaMemsetAsync", stream);
  fill.writes(start, bytes);
  std::memset(start, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  if (kind != cudaMemcpyDeviceToDevice) forbid_during_capture("a copy to or from the host");
  if (captured(stream, [=](cudaStream_t other) { cudaMemcpyAsync(to, from, bytes, kind, other); }))
    return cudaSuccess;
  Operation copy("cudaMemcpyAsync", stream);
  if (kind == cudaMemcpyHostToDevice) {
    upload(copy, to, from, bytes);
  } else if (kind == cudaMemcpyDeviceToHost) {
    download(copy, to, from, bytes);
  } else {
    count_launch("cudaMemcpyAsync", 2 * static_cast<std::int64_t>(bytes));
    const std::ptrdiff_t apart = static_cast<std::byte*>(to) - static_cast<const std::byte*>(from);
    if (static_cast<std::size_t>(std::abs(apart)) < bytes) fault("the two sides of a copy overlap");
    copy.reads(from, bytes);
    copy.writes(to, bytes);
    std::memcpy(to, from, bytes);
  }
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
