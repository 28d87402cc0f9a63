#pragma once

/// \file
/// Automatic mixed precision with bfloat16.

#include <lockstep/core/non_copyable.hpp>

namespace lockstep {

/// Returns whether an `AutocastGuard` has turned mixed precision on for the calling thread.
bool is_autocast_enabled();

/// Turns mixed precision on for the calling thread while the guard exists. Put it around the
/// forward pass.
///
/// Matrix products, convolutions and attention then convert float32 inputs to bfloat16 and return
/// bfloat16. Sums, softmax, normalisation and losses return float32, except that `BatchNorm2d`
/// keeps its input's dtype. Weights and their gradients stay float32. No loss scaling is needed,
/// because bfloat16 has the same range as float32.
class AutocastGuard : detail::NonCopyable {
 public:
  /// Turns mixed precision on, or off if `enabled` is false. Guards may be nested.
  explicit AutocastGuard(bool enabled = true);
  /// Restores the previous setting.
  ~AutocastGuard();

 private:
  bool was_enabled_;
};

}  // namespace lockstep
