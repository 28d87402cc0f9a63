#pragma once

/// \file
/// Learning rate schedules.

#include <cstdint>
#include <functional>

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::detail {
struct Rate;
struct SaveStatus;
struct ScheduleChain;
}  // namespace lockstep::detail

namespace lockstep::optim {

/// The base class of schedules in which the learning rate depends only on the number of steps.
///
/// A schedule sets the learning rates of all of an optimizer's groups, starting in its constructor.
/// Each group's initial rate is the one that it had before the schedule was made. If an earlier
/// schedule had brought that to 0, it is the rate without that schedule.
///
/// Several schedules that are made for one optimizer before any of them steps are chained: their
/// factors multiply. A call of `set_lr` between steps is kept as a further factor.
class LRScheduler {
 public:
  /// Takes over the other schedule, with its optimizer and step count.
  LRScheduler(LRScheduler&&) = default;
  /// Replaces this schedule with the other one.
  LRScheduler& operator=(LRScheduler&&) = default;

  /// Advances the schedule by one step and sets the new learning rates. Call it after the
  /// optimizer's `step`. Throws if the optimizer has gained a group since the schedule was made, or
  /// if a checkpoint has restored the optimizer without the schedule and no `set_lr` has followed.
  void step();

  /// Returns the step count, and the initial and the planned rates. The effect of a `set_lr` is in
  /// the optimizer's state, so save and restore both, in either order.
  StateDict state_dict() const;
  /// Restores a state from `state_dict`, and sets the rates that this schedule has at that step,
  /// even if the saved one was shorter. Throws if the state does not fit, and then changes nothing.
  void load_state_dict(const StateDict& state);

 protected:
  /// A function that returns a group's learning rate after `steps` steps.
  using Curve = std::function<double(double initial_lr, std::int64_t steps)>;
  /// Attaches `curve` to the optimizer, and sets the learning rates to its values for step 0.
  LRScheduler(Optimizer& optimizer, Curve curve);

 private:
  /// Puts the schedule at `steps`, and changes the rates as the chain's plan has changed `from`.
  void move_to(std::int64_t steps, const std::vector<detail::Rate>& from);

  std::shared_ptr<detail::OptimizerState> optimizer_;
  std::shared_ptr<detail::SaveStatus> status_;
  std::shared_ptr<detail::ScheduleChain> chain_;
  std::size_t index_ = 0;  ///< This schedule's index in the chain.
};

/// Options for `StepLR`.
struct StepLROptions {
  double gamma = 0.1;  ///< The factor by which the learning rate is multiplied.
};

/// Multiplies the learning rate by `gamma` after every `step_size` steps.
class StepLR : public LRScheduler {
 public:
  /// Throws if `step_size` is less than 1, or if `gamma` is negative or not finite.
  StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options = {});
};

/// Options for `CosineAnnealingLR`.
struct CosineAnnealingOptions {
  double eta_min = 0;  ///< The learning rate that is reached after `total_steps`.
  /// For this many steps, the rate rises linearly towards the initial rate before the cosine
  /// starts. They count as part of `total_steps`.
  std::int64_t warmup_steps = 0;
};

/// Lowers the learning rate from its initial value to `eta_min` along half a cosine wave, over
/// `total_steps`. If it is stepped further, the rate follows the wave up again.
class CosineAnnealingLR : public LRScheduler {
 public:
  /// Throws unless `warmup_steps` lies in [0, total_steps), and `eta_min` is finite and not
  /// negative.
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t total_steps,
                    const CosineAnnealingOptions& options = {});
};

/// Options for `LinearLR`.
struct LinearLROptions {
  double start_factor = 1.0 / 3;  ///< The factor before the first step.
  double end_factor = 1;          ///< The factor from step `total_iters` on.
  std::int64_t total_iters = 5;   ///< The number of steps over which the factor changes.
};

/// Multiplies the initial learning rate by a factor that moves linearly from `start_factor` to
/// `end_factor` and then stays there. It is commonly used for warm-up.
class LinearLR : public LRScheduler {
 public:
  /// Throws if `total_iters` is less than 1, or if a factor is negative or not finite.
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// Sets the learning rate to its initial value times `factor(steps)`.
class LambdaLR : public LRScheduler {
 public:
  /// Takes a function that depends only on `steps`, which counts from 0. The constructor or `step`
  /// throws if the resulting rate is negative or not finite.
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t steps)> factor);
};

/// Says in which direction the metric of `ReduceLROnPlateau` improves.
enum class PlateauMode : std::uint8_t {
  Min,  ///< Lower is better, as for a loss.
  Max,  ///< Higher is better, as for an accuracy.
};

/// Options for `ReduceLROnPlateau`. All numbers must be finite and not negative.
struct PlateauOptions {
  PlateauMode mode = PlateauMode::Min;  ///< Whether a lower or a higher metric is better.
  double factor = 0.1;                  ///< Each reduction multiplies the rate by this, in [0, 1).
  std::int64_t patience = 10;           ///< How many steps without improvement are tolerated.
  /// A metric counts as an improvement only if it beats the best one by this share of its size.
  double threshold = 1e-4;
  /// After a reduction, this many steps do not count against `patience`.
  std::int64_t cooldown = 0;
  double min_lr = 0;  ///< The rate is never reduced below this.
};

/// Multiplies the learning rate of every group by `factor` once a metric has not improved for more
/// than `patience` steps in a row.
class ReduceLROnPlateau {
 public:
  /// Attaches to `optimizer`. Throws if an option is out of range.
  explicit ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options = {});

  /// Records the latest metric, and reduces the learning rates if that is due. Every rank must pass
  /// the same value, such as the result of a `dist::Mean`, or their learning rates will differ.
  void step(double metric);

  /// Returns the best metric and the step counters. The current rates are in the optimizer's state.
  StateDict state_dict() const;
  /// Restores a state from `state_dict`. Throws if it does not fit, and then changes nothing.
  void load_state_dict(const StateDict& state);

 private:
  std::shared_ptr<detail::OptimizerState> optimizer_;
  std::shared_ptr<detail::SaveStatus> status_;
  PlateauOptions options_;
  double best_;
  std::int64_t bad_steps_ = 0;
  std::int64_t cooldown_left_ = 0;
};

}  // namespace lockstep::optim
