#pragma once

/// \file
/// Turning the recording of ops for backward off and on.

#include <cstdint>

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

/// Records ops on the calling thread while the guard exists, even inside a `NoGradGuard`. Use it
/// where an evaluation needs `autograd::grad`, as the residual of a differential equation does.
class EnableGradGuard : detail::NonCopyable {
 public:
  /// Turns recording on.
  EnableGradGuard();
  /// Restores the previous setting.
  ~EnableGradGuard();

 private:
  int outer_guards_;
};

namespace detail {
/// Returns how many `NoGradGuard`s the calling thread holds.
int no_grad_guards();
/// Sets how many `NoGradGuard`s the calling thread counts as holding, and returns the old number.
int exchange_no_grad_guards(int count);
/// Counts how often the calling thread has left the graph while it was recording: by starting a
/// `NoGradGuard`, or by detaching or reading a tensor that requires a gradient.
std::uint64_t& unrecorded_uses();
}  // namespace detail

}  // namespace lockstep
