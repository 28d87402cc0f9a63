#pragma once

#include <memory>

#include <lockstep/core/os/signals.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Ties this process's signals and StopRequests to its job. A process makes at most one.
class RankSignals {
 public:
  /// What a signal does when the job does not take it as a request to stop.
  enum class Fallback : std::uint8_t {
    PreviousAction,
    Record,  ///< For a thread that watches `fatal`, unless the program has a handler of its own.
  };

  RankSignals(const std::shared_ptr<JobStore>& job, int rank, Fallback fallback);

  /// The signal that was noted, or 0.
  static int fatal();

 private:
  os::SignalHandlers handlers_;
};

}  // namespace lockstep::detail
