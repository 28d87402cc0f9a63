#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::detail {
namespace {

/// Returns `value * to / from`. The result is exactly `to` if `value` equals `from`, so a schedule
/// that works alone gathers no rounding errors.
double rescaled(double value, double from, double to) {
  return from > 0 ? to * (value / from) : to;
}

}  // namespace

void Rate::follow(const Rate& from, const Rate& to) {
  nonzero_lr = rescaled(nonzero_lr, from.nonzero_lr, to.nonzero_lr);
  lr = to.lr > 0 ? nonzero_lr : 0;
}

Rate ScheduleChain::planned(std::size_t group, bool as_saved) const {
  const double initial = initial_lrs[group];
  Rate rate{initial, initial};
  for (const Member& member : members) {
    const double value = as_saved && !member.saved_lrs.empty()
                             ? member.saved_lrs[group]
                             : member.curve(initial, member.steps);
    require_non_negative("LRScheduler", "lr", value);
    rate.lr = rescaled(rate.lr, initial, value);
    if (value > 0) rate.nonzero_lr = rescaled(rate.nonzero_lr, initial, value);
  }
  return rate;
}

std::vector<Rate> ScheduleChain::all_planned() const {
  std::vector<Rate> rates;
  rates.reserve(initial_lrs.size());
  for (std::size_t group = 0; group < initial_lrs.size(); ++group) rates.push_back(planned(group));
  return rates;
}

void resume_rates(OptimizerState& state) {
  for (std::size_t index = 0; index < state.groups.size(); ++index) {
    OptimizerState::Group& group = state.groups[index];
    if (!group.loaded) continue;
    static_cast<Rate&>(group) = *group.loaded;
    for (const auto& known : state.chains) {
      const std::shared_ptr<ScheduleChain> chain = known.lock();
      if (!chain || index >= chain->initial_lrs.size()) continue;
      const Rate saved = chain->planned(index, true);
      const Rate now = chain->planned(index);
      if (saved.lr != now.lr || saved.nonzero_lr != now.nonzero_lr) group.follow(saved, now);
      // A state from the first release has no `nonzero_lr`, so the plan supplies it.
      if (now.lr == 0 && group.nonzero_lr == 0) group.nonzero_lr = now.nonzero_lr;
    }
  }
}

void forget_loaded_rates(OptimizerState& state) {
  for (OptimizerState::Group& group : state.groups) group.loaded.reset();
  for (const auto& known : state.chains) {
    if (const std::shared_ptr<ScheduleChain> chain = known.lock()) {
      for (ScheduleChain::Member& member : chain->members) member.saved_lrs.clear();
    }
  }
}

}  // namespace lockstep::detail
