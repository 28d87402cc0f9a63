#pragma once

#include <functional>

#include <lockstep/core/non_copyable.hpp>
#include <lockstep/distributed/ddp/watched_parameters.hpp>

namespace lockstep::detail {

/// Checks from time to time that the replicas' parameters still have the same bits, by comparing
/// checksums. It lives in a `shared_ptr`.
class DriftCheck : public std::enable_shared_from_this<DriftCheck>, NonCopyable {
 public:
  DriftCheck(WatchedParameters parameters, dist::ProcessGroup world, std::int64_t interval,
             const char* remedy);
  ~DriftCheck();
  /// Makes a check, and registers it with this rank. An `interval` of 0 switches it off. `remedy`
  /// is the advice that ends its error message if the cause is not known.
  static std::shared_ptr<DriftCheck> create(WatchedParameters parameters, dist::ProcessGroup world,
                                            std::int64_t interval, const char* remedy);
  /// Runs every check of this rank that is switched on and covers one of these parameters. Call it
  /// before saving them.
  static void compare_registered(const std::vector<NamedTensor>& parameters);
  /// Returns the checksums that this rank's latest checks had after their last steps, as lines for
  /// job/final_drift_check.hpp. Call it when the rank's function has returned.
  static std::string take_final_checksums();

  /// Counts a step, and compares if it is time to. Most drift starts at once, so that is at steps
  /// 2, 4, 8 and so on, until the gap has grown to `interval`. Every 8 steps in between, it
  /// compares a sample, which costs next to nothing.
  void count_step();
  /// Throws on every rank if there is a difference. This is a collective.
  void compare();

  /// If this is set, `compare_registered` calls it first.
  std::function<void()> before_save;

 private:
  struct Registry;
  static const std::shared_ptr<Registry>& registry_of_this_rank();

  bool ranks_agree_on(std::uint64_t hash) const;
  void compare_sample();
  void keep_final_checksums();

  WatchedParameters parameters_;
  dist::ProcessGroup world_;
  std::int64_t interval_;
  const char* remedy_;
  std::shared_ptr<Registry> registry_ = registry_of_this_rank();
  std::uint64_t id_ = 0;  ///< The same on all ranks of `world_`, and unique in the job.
  std::int64_t steps_ = 0;
  std::int64_t next_ = 2;
  int false_alarms_ = 0;  ///< The samples in a row that differed, although no replica did.
  bool is_done_ = false;  ///< It has thrown its error, or has handed over its final checksums.
};

}  // namespace lockstep::detail
