#pragma once

#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/job/launch_info.hpp>

namespace lockstep::detail {

/// Paces a task that polls for the other tasks, before it has a JobMonitor to watch over it.
class StartupWait {
 public:
  /// `launch` must outlive this object.
  StartupWait(const LaunchInfo& launch, std::chrono::milliseconds timeout)
      : launch_(launch), timeout_(timeout) {}

  /// Sleeps briefly. `whom` completes the words "waiting for". It warns once if the wait is long,
  /// and throws if the timeout has passed or the launcher has ended.
  void pause(const std::string& whom);

 private:
  const LaunchInfo& launch_;
  std::chrono::milliseconds timeout_;
  Clock::time_point start_ = Clock::now();
  bool has_warned_ = false;
};

}  // namespace lockstep::detail
