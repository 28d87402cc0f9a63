#pragma once

#include <memory>

#include <lockstep/core/os/signals.hpp>
#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Connects this process's signals and StopRequests to its job. A process has at most one at a
/// time.
class RankSignals {
 public:
  /// What happens to a signal that the job does not treat as a request to stop.
  enum class Fallback : std::uint8_t {
    /// The signal does what it did before.
    PreviousAction,
    /// The signal is recorded for a thread that polls `fatal`, unless the program has its own
    /// handler.
    Record,
  };

  RankSignals(const std::shared_ptr<JobStore>& job, int rank, Fallback fallback);

  /// Returns the signal that was recorded, or 0.
  static int fatal();
  /// Whether a signal has been recorded, or has asked the job to stop.
  static bool is_stopping();

 private:
  os::SignalHandlers stops_;
  os::SignalHandlers closed_pipes_;
};

}  // namespace lockstep::detail
