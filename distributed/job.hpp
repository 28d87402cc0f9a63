#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/core/os/shared_memory.hpp>

namespace lockstep::detail {

/// What the ranks on one host, and their supervisor, know about each other: who is still running,
/// who failed first and why. It lives in shared memory, so it outlasts a rank that crashes.
class Job {
 public:
  static constexpr int kMaxRanks = 256;

  enum class State : std::uint8_t {
    Starting,
    Running,
    Finished,
    Failed,
    Stopped,  ///< It ended only because another rank had failed.
  };

  /// A new job.
  explicit Job(int ranks);
  /// The job whose memory this process inherited.
  struct Inherited {
    int descriptor;
  };
  explicit Job(Inherited inherited);

  int size() const;
  /// The cores that its ranks share.
  int cores() const;
  const os::SharedMemory& memory() const { return memory_; }

  State state(int rank) const;
  std::optional<int> first_failed() const;
  /// What a failed rank said, as the end of a sentence that starts with "rank 2 ".
  std::string failure(int rank) const;

  void mark_running(int rank);
  void mark_finished(int rank);
  /// The first call for a rank counts.
  void mark_failed(int rank, std::string_view how);
  void mark_stopped(int rank);

  /// Finds the offset of `bytes` of memory that no one else has been given.
  std::int64_t reserve(std::int64_t bytes);
  /// The offset that the first group uses without having to ask.
  static std::int64_t first_offset();
  /// Thread ranks get one mapping between them, so that ThreadSanitizer can follow them.
  std::shared_ptr<std::byte> map(std::int64_t offset, std::int64_t bytes);

 private:
  struct Board;

  os::SharedMemory memory_;
  std::shared_ptr<std::byte> board_memory_;
  Board* board_;
  std::mutex mutex_;
  std::map<std::int64_t, std::weak_ptr<std::byte>> mappings_;
};

}  // namespace lockstep::detail
