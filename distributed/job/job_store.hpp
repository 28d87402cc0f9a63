#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <lockstep/core/os/shared_memory.hpp>

namespace lockstep::detail {

/// All processes on a host share this clock, so its times can be kept in the JobStore.
using Clock = std::chrono::steady_clock;

/// The state of a job's ranks: which are running, and which failed first and why. It lives in
/// memory that the ranks on one host share with their supervisor, so it survives a rank's crash. In
/// a job on several hosts, each host has a copy, and launch/status_sync.hpp keeps the copies equal.
class JobStore {
 public:
  static constexpr int kMaxRanks = 1024;
  /// The room for the text of a rank's failure. A longer text is cut.
  static constexpr int kMaxFailureBytes = 4000;

  enum class State : std::uint8_t {
    Starting,
    Running,
    Finished,
    Failed,
    Stopped,  ///< The rank ended only because another rank had failed.
  };

  /// The cores and GPUs that a launcher has given a rank.
  struct RankResources {
    int local_rank;
    std::bitset<1024> cores;
    int visible_gpus;
    std::array<std::uint64_t, 64> gpus;  ///< A hash of each visible GPU's UUID.
  };

  /// A long wait of a rank, which DeadlockWatch publishes to the other ranks.
  struct Stall {
    std::atomic<Clock::rep> since;  ///< 0 if the rank is not stalled.
    std::atomic<Clock::rep> until;
    std::array<std::atomic<bool>, kMaxRanks> missing;
    std::array<std::atomic<char>, 240> collective;
  };

  /// One rank's entry, apart from its state. Only ranks under a launcher use `is_local` and the
  /// fields after it.
  struct RankSlot {
    Stall stall;
    std::atomic<bool> has_stop_request;
    std::atomic<std::int64_t> failed_step;  ///< Its `step_count` when it threw.
    std::atomic<bool> is_local;             ///< The rank is on this host, and `resources` is set.
    std::atomic<bool> is_done;              ///< The rank's state will not change again.
    std::atomic<bool> is_lost;              ///< The rank's host cannot be reached any more.
    std::atomic<int> awaited_plus_one;      ///< The rank that it has been waiting for a long time.
    std::atomic<int> exit_note;
    RankResources resources;
  };

  /// Creates the store of a new job.
  explicit JobStore(int ranks);
  /// The file descriptor of an existing store, which this process inherited or received.
  struct Inherited {
    int descriptor;
  };
  explicit JobStore(Inherited inherited);

  int size() const;
  /// Returns the number of cores that the job's ranks share.
  int cores() const;
  const os::SharedMemory& memory() const { return memory_; }

  RankSlot& slot(int rank) const;
  State state(int rank) const;
  std::optional<int> first_failed() const;
  /// Under a launcher, no rank exits before this is true, unless the job has failed.
  bool all_are_done() const;
  /// Returns why a rank failed, as the rest of a sentence that starts with "rank 2 ".
  std::string failure(int rank) const;

  void mark_running(int rank);
  /// `checksums` are for final_drift_check.hpp. The lines that do not fit are dropped.
  void mark_finished(int rank, std::string_view checksums = {});
  std::string final_checksums(int rank) const;
  /// Records that a rank failed, and `how`. Later calls for the same rank do not change the reason.
  void mark_failed(int rank, std::string_view how);
  void mark_stopped(int rank);

  /// Returns true if the job treats `signal` as a request to stop, and records the request. It does
  /// so if some rank has a StopRequest, unless this is a second request. A signal handler may call
  /// it.
  bool accepts_stop(int signal);
  void request_stop(int signal);
  /// Returns the signal that asked the job to stop, or 0.
  int stop_signal() const;
  /// Returns true if the job was asked to stop, and its time for doing so has run out.
  bool stop_is_overdue() const;

  /// Returns the bits with which rank 0 tells the supervisor of its stale modules.
  std::span<std::uint8_t> changed_tensors() const;

  /// Returns true to the first caller only, which must then report how the job ended.
  bool claim_report();

  /// Reserves `bytes` of the shared memory that no other caller gets, and returns their offset.
  std::int64_t reserve(std::int64_t bytes);
  /// Returns the offset at which the memory of the job's first group starts. It is fixed, so the
  /// ranks can find it without communicating.
  std::int64_t first_offset() const;
  /// Maps a range of the shared memory. Ranks that are threads of one process get the same mapping,
  /// so that ThreadSanitizer can follow their accesses.
  std::shared_ptr<std::byte> map(std::int64_t offset, std::int64_t bytes);

 private:
  struct Shared;
  struct RankRecord;

  template <class T>
  std::shared_ptr<T> map_array(std::int64_t offset, int count) const;
  RankRecord& record(int rank) const;

  os::SharedMemory memory_;
  std::shared_ptr<Shared> shared_;
  std::shared_ptr<RankRecord> records_;
  std::mutex mutex_;
  std::map<std::int64_t, std::weak_ptr<std::byte>> mappings_;
};

}  // namespace lockstep::detail
