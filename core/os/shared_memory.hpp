#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail::os {

/// Growable memory that processes share by passing on its file descriptor (a memfd). It has no
/// name, so other jobs and users cannot find it. It takes no room in /dev/shm, and the kernel frees
/// it when its last process ends.
class SharedMemory {
 public:
  /// A range's offset must be a multiple of this, which is a multiple of every page size.
  static constexpr std::int64_t kAlignment = 65536;
  /// Rounds `bytes` up to a multiple of `kAlignment`.
  static std::int64_t aligned(std::int64_t bytes) {
    return (bytes + kAlignment - 1) / kAlignment * kAlignment;
  }

  /// Creates new, empty shared memory, or throws.
  SharedMemory();
  /// Takes ownership of shared memory that another process created. Throws if the descriptor is
  /// closed.
  explicit SharedMemory(int inherited_descriptor);

  int descriptor() const { return file_.number(); }

  /// Maps a range until the result is dropped. A new range holds zeros. Its pages are reserved now,
  /// so that a lack of memory throws here instead of causing a bus error later.
  std::shared_ptr<std::byte> map(std::int64_t offset, std::int64_t bytes) const;
  /// Maps all of the memory, copy-on-write: a write changes only this mapping. Throws if the memory
  /// is empty.
  std::shared_ptr<std::byte> map_private() const;
  /// Gives a range's pages back to the system.
  void discard(std::int64_t offset, std::int64_t bytes) const;

  /// Takes the lock with that number, or returns false if another process has it. The kernel
  /// releases the lock when this process ends, even by a crash, so it shows that the process lives.
  bool hold(int lock) const;
  /// Whether another process has the lock with that number.
  bool is_held_by_another(int lock) const;

 private:
  Descriptor file_;
};

/// Sleeps until `futex_wake_all` is called on `word`, or `limit` has passed. Returns at once if
/// `word` no longer equals `seen`. It may also return early, so call it in a loop.
void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t seen,
                std::chrono::nanoseconds limit);
/// Wakes every thread that sleeps on `word`, in any process.
void futex_wake_all(std::atomic<std::uint32_t>& word);

/// Tells the CPU that this thread is in a spin loop.
void spin_hint();

}  // namespace lockstep::detail::os
