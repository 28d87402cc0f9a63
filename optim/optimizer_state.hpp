#pragma once

// The code that SGD and Adam share: their state, and a step that updates many parameters with one
// kernel call.

#include <functional>
#include <optional>
#include <unordered_set>

#include <lockstep/core/kernels/step_rules.hpp>
#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/optimizer.hpp>
#include <lockstep/optim/save_status.hpp>
#include <lockstep/optim/schedule_chain.hpp>

namespace lockstep::detail {

struct OptimizerState {
  struct Group : Rate {
    bool is_scheduled = false;  ///< A schedule, and not `set_lr`, was the last to set the rate.
    std::optional<Rate> loaded = {};  ///< The rate that was loaded, until a schedule next steps.
    /// The state dict's names for the running averages that the group keeps for each parameter.
    std::vector<const char*> average_names = {};
  };
  /// The state of one parameter.
  struct Progress {
    std::size_t group;
    std::int64_t steps = 0;
    std::array<Array, 2> averages = {};  ///< They are undefined until the first step.
  };

  /// Does the work of `Optimizer::set_lr`.
  void set_lr(double lr, std::size_t index);

  optim::Optimizer* owner = nullptr;  ///< It is null if only schedules keep this state alive.
  std::vector<Group> groups;
  std::vector<Tensor> parameters;
  /// Identifies the parameters, to detect one that is added to a second group.
  std::unordered_set<const Leaf*> leaves;
  std::vector<Progress> progress;  ///< One entry for each of `parameters`.
  /// The chains of schedules, oldest first. A new schedule may join the last.
  std::vector<std::weak_ptr<ScheduleChain>> chains;
  SaveStatus status{"optimizer"};
  std::vector<std::weak_ptr<SaveStatus>> schedule_statuses;  ///< One for each of its schedules.
};

/// Returns the states of the optimizers that the calling thread has made and that still exist.
std::vector<std::shared_ptr<OptimizerState>> optimizers_of_this_thread();

struct OptimizerAccess {
  static const std::shared_ptr<OptimizerState>& state(const optim::Optimizer& optimizer) {
    return optimizer.state_;
  }
  static const std::type_info& rule_type(const optim::Optimizer& optimizer) {
    return optimizer.rule_type();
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
