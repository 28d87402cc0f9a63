#pragma once

// What the library's optimizers share: their state, and a step over many parameters at once.

#include <functional>
#include <unordered_set>

#include <lockstep/core/recording.hpp>
#include <lockstep/core/step_rules.hpp>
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

struct StepSettings {
  double lr;
  std::int64_t step;  ///< From 1.
};

/// Parameters of one group and device that have taken equally many steps, and so share a rule.
class StepBatch {
 public:
  std::size_t group() const { return state_->progress[members_[0]].group; }

  /// `make(StepSettings)` gives the rule. A graph keeps it, so it must capture by value.
  template <class Make>
  StepRule rule(Make make) const {
    return live([make, batch = *this] { return make(batch.count_step()); });
  }

 private:
  friend void step_in_batches(const char*, const optim::Optimizer&,
                              const std::function<StepRule(const StepBatch&)>&);

  StepSettings count_step() const;
  bool is_in_step() const;

  std::shared_ptr<OptimizerState> state_;
  std::vector<std::size_t> members_;
};

/// Steps every parameter that has a gradient, with one kernel for each batch.
void step_in_batches(const char* op, const optim::Optimizer& optimizer,
                     const std::function<StepRule(const StepBatch&)>& rule_for);

}  // namespace lockstep::detail
