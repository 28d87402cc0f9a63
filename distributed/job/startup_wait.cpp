#include <algorithm>
#include <thread>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/startup_wait.hpp>
#include <lockstep/distributed/job/waiter.hpp>

namespace lockstep::detail {

void StartupWait::pause(const std::string& whom) {
  using namespace std::chrono_literals;
  const auto waited = std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start_);
  if (waited >= timeout_) {
    fail("[{}] the timeout of {} s passed while waiting for {}; the variables are {}", launch_.op,
         in_seconds(timeout_), whom, launch_.variables);
  }
  if (launch_.process != 0 && !os::descends_from(launch_.process))
    fail("[{}] rank {} lost the launcher while waiting for {}", launch_.op, launch_.rank, whom);
  if (waited >= warn_after(timeout_) && !std::exchange(has_warned_, true)) {
    report(message("rank {} has waited {} s for {}", launch_.rank, in_seconds(warn_after(timeout_)),
                   whom));
  }
  std::this_thread::sleep_for(std::clamp(waited / 32, 1ms, 100ms));
}

}  // namespace lockstep::detail
