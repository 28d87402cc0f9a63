#pragma once

// Schedules change the learning rates of all of an optimizer's groups, which must outlive them.
// Call their `step` after the optimizer's. Several that are made together multiply their
// factors, and a `set_lr` in between is kept as one more.

#include <cstdint>
#include <functional>

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::detail {
struct ScheduleChain;
}

namespace lockstep::optim {

/// A schedule that depends only on the number of steps.
class LRScheduler {
 public:
  LRScheduler(LRScheduler&&) = default;
  LRScheduler& operator=(LRScheduler&&) = default;

  void step();

  /// The learning rates themselves belong to the optimizer's state.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 protected:
  /// A group's learning rate after that many steps.
  using Curve = std::function<double(double initial_lr, std::int64_t steps)>;
  LRScheduler(Optimizer& optimizer, Curve curve);

 private:
  Optimizer* optimizer_;
  std::shared_ptr<detail::ScheduleChain> chain_;
  std::size_t place_ = 0;
};

struct StepLROptions {
  double gamma = 0.1;
};

/// Multiplies by `gamma` after every `step_size` steps.
class StepLR : public LRScheduler {
 public:
  StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options = {});
};

struct CosineAnnealingOptions {
  double eta_min = 0;
  std::int64_t warmup_steps = 0;  ///< The first steps, of the total, rise in a line instead.
};

/// Falls to `eta_min` along half a cosine wave, over `total_steps`. As in PyTorch, the wave rises
/// again after that.
class CosineAnnealingLR : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t total_steps,
                    const CosineAnnealingOptions& options = {});
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  std::int64_t total_iters = 5;
};

/// A warm-up: the factor goes in a line from start to end, and stays there.
class LinearLR : public LRScheduler {
 public:
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// The initial learning rate times `factor(steps)`.
class LambdaLR : public LRScheduler {
 public:
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t steps)> factor);
};

enum class PlateauMode : std::uint8_t { Min, Max };

struct PlateauOptions {
  PlateauMode mode = PlateauMode::Min;
  double factor = 0.1;
  std::int64_t patience = 10;
  double threshold = 1e-4;  ///< How much better than the best, as a share of it, counts as better.
  std::int64_t cooldown = 0;
  double min_lr = 0;
};

/// Multiplies by `factor` once the metric has not improved for more than `patience` steps.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options = {});

  /// Every rank must give the same `metric`, such as a `dist::Mean`'s.
  void step(double metric);

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  Optimizer* optimizer_;
  PlateauOptions options_;
  double best_;
  std::int64_t bad_steps_ = 0;
  std::int64_t cooldown_left_ = 0;
};

}  // namespace lockstep::optim
