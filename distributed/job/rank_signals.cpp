#include <lockstep/distributed/job/rank_signals.hpp>
#include <lockstep/distributed/stop_request.hpp>

namespace lockstep {
namespace detail {
namespace {

struct Membership {
  std::shared_ptr<JobStore> job;
  int rank;
  RankSignals::Fallback fallback;
};

/// This process's job and rank. It outlives the job, because a signal handler or a StopRequest may
/// read it at any time.
std::atomic<const Membership*> membership = nullptr;
std::atomic<int> fatal_signal = 0;

void count_stop_requests(int change) {
  static std::mutex mutex;
  static int living = 0;
  const std::scoped_lock lock(mutex);
  living += change;
  if (const Membership* own = membership) own->job->slot(own->rank).has_stop_request = living > 0;
}

bool fall_back(int signal) {
  const Membership* own = membership;
  if (own == nullptr || own->fallback == RankSignals::Fallback::PreviousAction) return false;
  if (os::SignalHandlers::had_handler(signal)) return false;
  fatal_signal = signal;
  return true;
}

bool on_stop_signal(int signal) {
  const Membership* own = membership;
  return (own != nullptr && own->job->accepts_stop(signal)) || fall_back(signal);
}

/// Ctrl-C also ends the reader of a pipe, such as `tee`. A rank that then prints must live on to
/// save its work.
bool on_closed_pipe(int signal) { return RankSignals::is_stopping() || fall_back(signal); }

}  // namespace

RankSignals::RankSignals(const std::shared_ptr<JobStore>& job, int rank, Fallback fallback)
    : stops_(os::SignalHandlers::for_stops(on_stop_signal)),
      closed_pipes_({SIGPIPE}, on_closed_pipe) {
  // A reader may still hold the last job's, so only the one before that is freed.
  static std::atomic<const Membership*> last = nullptr;
  delete last.exchange(membership.exchange(new Membership{job, rank, fallback}));
  count_stop_requests(0);  // Publish the StopRequests that were made before dist::run.
}

int RankSignals::fatal() { return fatal_signal; }

bool RankSignals::is_stopping() {
  const Membership* own = membership;
  return fatal_signal != 0 || (own != nullptr && own->job->stop_signal() != 0);
}

}  // namespace detail

dist::StopRequest::StopRequest() { detail::count_stop_requests(1); }
dist::StopRequest::~StopRequest() { detail::count_stop_requests(-1); }

bool dist::StopRequest::requested() const {
  const detail::Membership* own = detail::membership;
  return own != nullptr && own->job->stop_signal() != 0;
}

}  // namespace lockstep
