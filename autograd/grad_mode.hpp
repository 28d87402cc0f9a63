#pragma once

namespace lockstep {

/// Whether ops on the calling thread are recorded for backward.
bool is_grad_enabled();

/// Turns recording off on the calling thread while it lives.
class NoGradGuard {
 public:
  NoGradGuard();
  NoGradGuard(const NoGradGuard&) = delete;
  NoGradGuard& operator=(const NoGradGuard&) = delete;
  ~NoGradGuard();

 private:
  bool was_enabled_;
};

}  // namespace lockstep
