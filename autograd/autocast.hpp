#pragma once

namespace lockstep {

bool is_autocast_enabled();

/// Mixed precision on the calling thread, while it lives. Matrix products take bfloat16 copies of
/// float32 inputs and give bfloat16; sums, softmax, normalisation and losses give float32. Weights
/// and their gradients stay float32, so no loss scaling is needed. Put it around forward.
class AutocastGuard {
 public:
  explicit AutocastGuard(bool enabled = true);
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;
  ~AutocastGuard();

 private:
  bool was_enabled_;
};

}  // namespace lockstep
