#pragma once

// What the library's optimizers share: their state, and a step over many parameters at once.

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
    std::vector<const char*> average_names = {};  ///< The running averages that its rule keeps.
  };
  struct Progress {
    std::size_t group;
    std::int64_t steps = 0;
    std::array<Array, 2> averages = {};  ///< Undefined before the first step.
  };

  std::vector<Group> groups;
  std::vector<Tensor> parameters;
  std::unordered_set<const Leaf*> leaves;  ///< Theirs, to find one that is added again.
  std::vector<Progress> progress;          ///< For each parameter.
  std::weak_ptr<ScheduleChain> latest_schedules;
};

struct OptimizerAccess {
  static const std::shared_ptr<OptimizerState>& state(const optim::Optimizer& optimizer) {
    return optimizer.state_;
  }
};

/// For parameters of one group and device that have taken equally many steps, and so share a rule.
struct StepSettings {
  std::size_t group;
  double lr;
  std::int64_t step;  ///< From 1.
};

/// Steps every parameter that has a gradient, with one kernel for those that share a rule.
void step_in_batches(const char* op, const optim::Optimizer& optimizer,
                     const std::function<StepRule(const StepSettings&)>& rule_for);

}  // namespace lockstep::detail
