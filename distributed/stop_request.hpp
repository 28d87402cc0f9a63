#pragma once

/// \file
/// Turns a signal into a request to stop, so that a job can save its work first.

#include <lockstep/core/non_copyable.hpp>

namespace lockstep::dist {

/// Lets a job save its work before it ends. While a rank of `dist::run` has a StopRequest, the
/// signals TERM, INT and HUP only set a flag, whether they reach the supervisor, the launcher or a
/// rank.
///
///     const dist::StopRequest stop;
///     while (!world.any(stop.requested())) train_a_step();
///     save();
///
/// After the signal, the ranks have 5 minutes to return, and the exit code is 128 plus the signal's
/// number. A second signal ends them at once, if it comes a second or more after the first. Under
/// `dist::spawn`, a StopRequest does nothing.
class StopRequest : detail::NonCopyable {
 public:
  /// Starts treating those signals as requests to stop.
  StopRequest();
  /// Lets those signals end the job again, unless another StopRequest exists.
  ~StopRequest();

  /// Returns true once the job has been asked to stop. It is not a collective, so ranks may see the
  /// change at different steps. Pass the result to `ProcessGroup::any`, as above.
  bool requested() const;
};

}  // namespace lockstep::dist
