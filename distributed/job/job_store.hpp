#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <chrono>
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
/// In a job on several hosts each has a copy, which its ranks keep up to date.
class JobStore {
 public:
  static constexpr int kMaxRanks = 256;

  enum class State : std::uint8_t {
    Starting,
    Running,
    Finished,
    Failed,
    Stopped,  ///< It ended only because another rank had failed.
  };

  /// What a launcher has given a rank.
  struct RankResources {
    int local_rank;
    std::bitset<1024> cores;
    std::uint64_t gpu_view;  ///< Equal among ranks that see the same GPUs.
  };

  /// A long wait of a rank's own thread, which shm/deadlock.hpp shows to the others.
  struct Stall {
    std::atomic<std::chrono::steady_clock::rep> since;  ///< 0 if there is none.
    std::atomic<std::chrono::steady_clock::rep> until;
    std::array<std::atomic<bool>, kMaxRanks> missing;
    std::array<std::atomic<char>, 240> collective;
  };

  /// What a rank shows besides its state. All but the first two are for launched ranks.
  struct RankSlot {
    Stall stall;
    std::atomic<bool> has_stop_request;
    std::atomic<bool> is_local;  ///< It is on this host, and `allotment` is set.
    std::atomic<bool> is_done;   ///< Its state will not change again.
    std::atomic<int> exit_note;
    RankResources resources;
  };

  /// A new job.
  explicit JobStore(int ranks);
  /// The job whose memory this process inherited, or was handed.
  struct Inherited {
    int descriptor;
  };
  explicit JobStore(Inherited inherited);

  int size() const;
  /// The cores that its ranks share.
  int cores() const;
  const os::SharedMemory& memory() const { return memory_; }

  RankSlot& slot(int rank) const;
  State state(int rank) const;
  std::optional<int> first_failed() const;
  /// What a failed rank said, as the end of a sentence that starts with "rank 2 ".
  std::string failure(int rank) const;

  void mark_running(int rank);
  void mark_finished(int rank);
  /// The first call for a rank counts.
  void mark_failed(int rank, std::string_view how);
  void mark_stopped(int rank);

  /// For a signal handler: whether the job takes this signal as a request to stop. It does if a
  /// rank has a StopRequest, unless it has been asked before.
  bool accepts_stop(int signal);
  void request_stop(int signal);
  /// The signal that asked for a stop, or 0.
  int stop_signal() const;
  /// Whether the ranks have had all the time that they get for it.
  bool stop_is_overdue() const;

  /// True for the first caller only, who is to say how the job ended.
  bool claim_report();

  /// Finds the offset of `bytes` of memory that no one else has been given.
  std::int64_t reserve(std::int64_t bytes);
  /// The offset that the first group uses without having to ask.
  static std::int64_t first_offset();
  /// Thread ranks get one mapping between them, so that ThreadSanitizer can follow them.
  std::shared_ptr<std::byte> map(std::int64_t offset, std::int64_t bytes);

 private:
  struct Shared;

  os::SharedMemory memory_;
  std::shared_ptr<std::byte> shared_mapping_;
  Shared* shared_;
  std::mutex mutex_;
  std::map<std::int64_t, std::weak_ptr<std::byte>> mappings_;
};

}  // namespace lockstep::detail
