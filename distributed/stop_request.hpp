#pragma once

namespace lockstep::dist {

/// Lets a job save its work before it ends. While one lives in a rank of `dist::run`, TERM, INT or
/// HUP to the supervisor, the launcher or any rank only sets a flag.
///
///     const dist::StopRequest stop;
///     while (!world.any(stop.requested())) train_a_step();
///     save();
///
/// The ranks then have 5 minutes to return, and the exit code is 128 plus the signal. A second
/// signal, a second or more after the first, ends them at once. Under `dist::spawn` it does
/// nothing.
class StopRequest {
 public:
  StopRequest();
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest();

  /// Reads a flag, and is no collective: ranks may see it change at different steps.
  bool requested() const;
};

}  // namespace lockstep::dist
