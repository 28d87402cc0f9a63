#pragma once

/// \file
/// Turning off the recording of ops for backward.

#include <lockstep/core/non_copyable.hpp>

namespace lockstep {

/// Returns whether ops on the calling thread are recorded for backward.
bool is_grad_enabled();

/// Stops ops on the calling thread from being recorded for backward while the guard exists. Use it
/// for evaluation, and to change parameters in place.
class NoGradGuard : detail::NonCopyable {
 public:
  /// Turns recording off. Guards may be nested.
  NoGradGuard();
  /// Restores the previous setting.
  ~NoGradGuard();
};

namespace detail {
/// Returns how many `NoGradGuard`s the calling thread holds.
int no_grad_guards();
/// Sets how many `NoGradGuard`s the calling thread counts as holding, and returns the old number.
int exchange_no_grad_guards(int count);
}  // namespace detail

}  // namespace lockstep
