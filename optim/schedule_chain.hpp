#pragma once

// How schedules change a learning rate. A schedule does not overwrite the rate. It multiplies it by
// the ratio of its new planned rate to its old one, so a `set_lr` or another schedule's work stays
// in effect. Loading a schedule whose curve has changed since the save is one more such change.

#include <cstdint>
#include <functional>
#include <vector>

namespace lockstep::detail {

/// A learning rate that can come back from 0.
struct Rate {
  /// Makes the change that a plan makes in going from `from` to `to`.
  void follow(const Rate& from, const Rate& to);

  double lr;
  double nonzero_lr;  ///< The rate without the factor of any schedule that is at 0.
};

/// The schedules that were made for one optimizer before any of them stepped. They start from the
/// same initial rates, and their factors multiply.
struct ScheduleChain {
  struct Member {
    std::function<double(double, std::int64_t)> curve;
    std::int64_t steps = 0;
    /// The curve's value for each group in a loaded state. It is empty from the next step on.
    std::vector<double> saved_lrs = {};
  };

  /// Returns the rate that the schedules alone give `group`. With `as_saved`, a member that has
  /// just been loaded counts with the value that its curve had at the save.
  Rate planned(std::size_t group, bool as_saved = false) const;
  /// Returns `planned` for every group.
  std::vector<Rate> all_planned() const;

  std::vector<double> initial_lrs;
  std::vector<Member> members;
};

struct OptimizerState;

/// Sets the rates to those that were loaded into the optimizer, corrected for each loaded schedule
/// whose curve has changed. Every load ends with it, so their order does not matter.
void resume_rates(OptimizerState& state);
/// Forgets what `resume_rates` works from. A schedule calls it when it steps.
void forget_loaded_rates(OptimizerState& state);

}  // namespace lockstep::detail
