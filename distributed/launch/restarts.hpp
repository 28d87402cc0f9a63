#pragma once

#include <set>

#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Returns the failed rank that decides about a restart: the lowest that has died, or else the
/// lowest that has thrown. Hosts may differ in which failure they saw first, but they agree on this
/// one.
int deciding_rank(const JobStore& failed_job);

/// Decides whether the ranks of a job that has failed are started again.
class Restarts {
 public:
  explicit Restarts(int limit) : limit_(limit) {}

  /// Returns true, and counts a restart, unless the limit is used up or the same exception has
  /// ended the same step before. It says which on stderr if `reports` is set.
  bool allow_after(const JobStore& failed_job, bool reports);

 private:
  int limit_;
  int used_ = 0;
  std::set<std::pair<std::int64_t, std::string>> exceptions_;  ///< The step and text of each.
};

}  // namespace lockstep::detail
