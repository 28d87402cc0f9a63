#pragma once

// The code that SGD and Adam share: their state, and a step that updates many parameters with one
// kernel call.

#include <functional>
#include <unordered_set>

#include <lockstep/core/kernels/step_rules.hpp>
#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/optimizer.hpp>

namespace lockstep::detail {

struct ScheduleChain;

struct OptimizerState {
  struct Group {
    double lr;
    /// The state dict's names for the running averages that the group keeps for each parameter.
    std::vector<const char*> average_names = {};
  };
  /// The state of one parameter.
  struct Progress {
    std::size_t group;
    std::int64_t steps = 0;
    std::array<Array, 2> averages = {};  ///< They are undefined until the first step.
  };

  std::vector<Group> groups;
  std::vector<Tensor> parameters;
  /// Identifies the parameters, to detect one that is added to a second group.
  std::unordered_set<const Leaf*> leaves;
  std::vector<Progress> progress;                 ///< One entry for each of `parameters`.
  std::weak_ptr<ScheduleChain> latest_schedules;  ///< The chain that a new schedule may join.
};

/// Returns the states of the optimizers that the calling thread has made and that still exist.
std::vector<std::shared_ptr<OptimizerState>> optimizers_of_this_thread();

struct OptimizerAccess {
  static const std::shared_ptr<OptimizerState>& state(const optim::Optimizer& optimizer) {
    return optimizer.state_;
  }
};

/// The values that an update rule depends on, besides its group's options.
struct StepSettings {
  std::size_t group;
  double lr;
  std::int64_t step;  ///< The number of this step, counted from 1.
};

/// Updates every parameter that has a gradient. Parameters with the same group, step count and
/// device form a batch. Each batch gets its update rule from `rule_for`, and takes one kernel call.
void step_in_batches(const char* op, const optim::Optimizer& optimizer,
                     const std::function<StepRule(const StepSettings&)>& rule_for);

}  // namespace lockstep::detail
