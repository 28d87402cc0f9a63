#include <lockstep/core/message.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/launch/restarts.hpp>

namespace lockstep::detail {

int deciding_rank(const JobStore& failed_job) {
  std::optional<int> thrower;
  for (int rank = 0; rank < failed_job.size(); ++rank) {
    if (failed_job.state(rank) != JobStore::State::Failed) continue;
    if (!failed_job.failure(rank).starts_with(kThrew)) return rank;
    if (!thrower) thrower = rank;
  }
  return thrower.value();
}

bool Restarts::allow_after(const JobStore& failed_job, bool reports) {
  if (limit_ == 0) return false;
  const int rank = deciding_rank(failed_job);
  const std::string cause = failed_job.failure(rank);
  const bool is_repeated = cause.starts_with(kThrew) && !cause.ends_with(kUnseenException) &&
                           !exceptions_.emplace(failed_job.slot(rank).failed_step, cause).second;
  const bool allows = !is_repeated && used_ < limit_;
  if (allows) ++used_;
  if (reports) {
    report(allows        ? message("starting the ranks again, restart {} of {}", used_, limit_)
           : is_repeated ? "not starting again, since the same error has come twice at one step"
                         : message("not starting again, since the limit of {} is used up", limit_));
  }
  return allows;
}

}  // namespace lockstep::detail
