#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail::os {

/// Growable memory that processes share by passing its descriptor on. It has no name, so other
/// jobs and users cannot find it, it needs no room in /dev/shm, and it goes with its last process.
class SharedMemory {
 public:
  /// Ranges start at multiples of this, which no page size exceeds.
  static constexpr std::int64_t kAlignment = 65536;

  SharedMemory();
  explicit SharedMemory(int inherited_descriptor);

  int descriptor() const { return file_.number(); }

  /// Maps a range, which holds zeros when new. Its pages are reserved now, so that a lack of
  /// memory is an error here and not a bus error later.
  std::shared_ptr<std::byte> map(std::int64_t offset, std::int64_t bytes) const;
  /// Gives a range's pages back to the system.
  void discard(std::int64_t offset, std::int64_t bytes) const;

  /// Takes a numbered lock, which the kernel gives up when this process ends, however it does.
  /// False if another process has it.
  bool hold(int lock) const;
  bool is_held_by_another(int lock) const;

 private:
  Descriptor file_;
};

/// Sleeps until woken or for `limit`, unless `word` has already changed from `seen`.
void sleep_on(std::atomic<std::uint32_t>& word, std::uint32_t seen, std::chrono::nanoseconds limit);
void wake_all(std::atomic<std::uint32_t>& word);

/// Tells the CPU that this thread is only polling.
void spin_hint();

}  // namespace lockstep::detail::os
