#include <numbers>

#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/optim/optimizer_state.hpp>
#include <lockstep/optim/schedules.hpp>

namespace lockstep::optim {

using namespace detail;

namespace {

double ratio(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

void require_positive(const char* op, const char* name, std::int64_t count) {
  if (count < 1) fail("[{}] {} is {}; it must be 1 or more", op, name, count);
}

auto step_curve(std::int64_t step_size, double gamma) {
  require_positive("StepLR", "step_size", step_size);
  require_non_negative("StepLR", "gamma", gamma);
  return [=](double initial, std::int64_t steps) {
    const std::int64_t drops = steps / step_size;
    return initial * std::pow(gamma, drops);
  };
}

auto cosine_curve(std::int64_t total, double floor, std::int64_t warmup) {
  require_positive("CosineAnnealingLR", "total_steps", total);
  require_non_negative("CosineAnnealingLR", "eta_min", floor);
  if (warmup < 0 || warmup >= total)
    fail("[CosineAnnealingLR] warmup_steps is {}; it must lie in [0, {})", warmup, total);
  return [=](double initial, std::int64_t steps) {
    if (steps < warmup) return initial * ratio(steps + 1, warmup + 1);
    const double height =
        (1 + std::cos(std::numbers::pi * ratio(steps - warmup, total - warmup))) / 2;
    return floor + (initial - floor) * height;
  };
}

auto linear_curve(const LinearLROptions& options) {
  require_non_negative("LinearLR", "start_factor", options.start_factor);
  require_non_negative("LinearLR", "end_factor", options.end_factor);
  require_positive("LinearLR", "total_iters", options.total_iters);
  return [options](double initial, std::int64_t steps) {
    return initial * std::lerp(options.start_factor, options.end_factor,
                               std::min(1.0, ratio(steps, options.total_iters)));
  };
}

/// Returns the status of a new schedule of `optimizer`, where a checkpoint can find it.
std::shared_ptr<SaveStatus> add_status(OptimizerState& optimizer, const char* kind) {
  std::erase_if(optimizer.schedule_statuses, [](const auto& known) { return known.expired(); });
  auto status = std::make_shared<SaveStatus>(SaveStatus{kind});
  optimizer.schedule_statuses.emplace_back(status);
  return status;
}

/// Returns whether a new schedule may still join: no member has stepped, and the optimizer's groups
/// and rates are as the chain left them.
bool can_be_joined(const ScheduleChain& chain, const OptimizerState& optimizer) {
  return std::ranges::all_of(chain.members, [](const auto& member) { return member.steps == 0; }) &&
         std::ranges::equal(optimizer.groups, chain.all_planned(), {}, &Rate::lr, &Rate::lr);
}

/// Returns the chain for a new schedule, which is the optimizer's latest or else a new one.
std::shared_ptr<ScheduleChain> chain_to_join(OptimizerState& optimizer) {
  std::shared_ptr<ScheduleChain> chain =
      optimizer.chains.empty() ? nullptr : optimizer.chains.back().lock();
  if (chain && can_be_joined(*chain, optimizer)) return chain;
  chain = std::make_shared<ScheduleChain>();
  for (const OptimizerState::Group& group : optimizer.groups)
    chain->initial_lrs.push_back(group.is_scheduled ? group.nonzero_lr : group.lr);
  std::erase_if(optimizer.chains, [](const auto& known) { return known.expired(); });
  optimizer.chains.emplace_back(chain);
  return chain;
}

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer, Curve curve)
    : optimizer_(OptimizerAccess::state(optimizer)),
      status_(add_status(*optimizer_, kScheduleKind)),
      chain_(chain_to_join(*optimizer_)),
      index_(chain_->members.size()) {
  chain_->members.push_back({std::move(curve)});
  // No member has stepped, so the rates start from the plan itself.
  move_to(0, {optimizer_->groups.begin(), optimizer_->groups.end()});
}

void LRScheduler::move_to(std::int64_t steps, const std::vector<Rate>& from) {
  chain_->members[index_].steps = steps;
  status_->has_state = steps > 0;
  for (std::size_t group = 0; group < from.size(); ++group) {
    optimizer_->groups[group].follow(from[group], chain_->planned(group));
    optimizer_->groups[group].is_scheduled = true;
  }
}

void LRScheduler::step() {
  status_->require_not_lost("LRScheduler::step");
  if (optimizer_->groups.size() != chain_->initial_lrs.size())
    fail(
        "[LRScheduler] the optimizer has gained a group; add all groups before making the "
        "schedule");
  forget_loaded_rates(*optimizer_);
  move_to(chain_->members[index_].steps + 1, chain_->all_planned());
}

StateDict LRScheduler::state_dict() const {
  status_->is_saved = true;
  const ScheduleChain::Member& member = chain_->members[index_];
  std::vector<double> planned_lrs = chain_->initial_lrs;
  for (double& lr : planned_lrs) lr = member.curve(lr, member.steps);
  return {{"steps", stored(member.steps)},
          {"initial_lrs", tensor(chain_->initial_lrs)},
          {"planned_lrs", tensor(planned_lrs)}};
}

void LRScheduler::load_state_dict(const StateDict& state) {
  constexpr const char* kOp = "LRScheduler::load_state_dict";
  StateReader reader(kOp, state);
  const auto read_rates = [&](const char* name) {
    auto rates = reader.take(name, {std::ssize(chain_->initial_lrs)}).to_vector<double>();
    for (const double rate : rates) require_non_negative(kOp, name, rate);
    return rates;
  };
  const std::int64_t steps = reader.count("steps");
  const std::vector<double> initial_lrs = read_rates("initial_lrs");
  // A state from the first release has no planned rates. Its curve counts as unchanged.
  const std::vector<double> planned_lrs =
      state.contains("planned_lrs") ? read_rates("planned_lrs") : std::vector<double>{};
  reader.require_all_taken();

  const std::vector<Rate> before = chain_->all_planned();
  chain_->initial_lrs = initial_lrs;
  chain_->members[index_].saved_lrs = planned_lrs;
  status_->is_lost = false;
  move_to(steps, before);
  resume_rates(*optimizer_);
}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options)
    : LRScheduler(optimizer, step_curve(step_size, options.gamma)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t total_steps,
                                     const CosineAnnealingOptions& options)
    : LRScheduler(optimizer, cosine_curve(total_steps, options.eta_min, options.warmup_steps)) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : LRScheduler(optimizer, linear_curve(options)) {}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t steps)> factor)
    : LRScheduler(optimizer, [factor = std::move(factor)](double initial, std::int64_t steps) {
        return initial * factor(steps);
      }) {}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options)
    : optimizer_(OptimizerAccess::state(optimizer)),
      status_(add_status(*optimizer_, "ReduceLROnPlateau")),
      options_(options),
      best_(options.mode == PlateauMode::Min ? INFINITY : -INFINITY) {
  constexpr const char* kOp = "ReduceLROnPlateau";
  if (!(options.factor >= 0 && options.factor < 1))
    fail("[{}] factor is {}; it must lie in [0, 1)", kOp, options.factor);
  require_non_negative(kOp, "patience", static_cast<double>(options.patience));
  require_non_negative(kOp, "threshold", options.threshold);
  require_non_negative(kOp, "cooldown", static_cast<double>(options.cooldown));
  require_non_negative(kOp, "min_lr", options.min_lr);
}

void ReduceLROnPlateau::step(double metric) {
  status_->require_not_lost("ReduceLROnPlateau::step");
  status_->has_state = true;
  // The margin is a share of the best value's size, so its sign follows that value's.
  const double margin = std::isfinite(best_) ? std::copysign(options_.threshold, best_) : 0;
  const bool better = options_.mode == PlateauMode::Min ? metric < best_ * (1 - margin)
                                                        : metric > best_ * (1 + margin);
  if (better) best_ = metric;
  bad_steps_ = better || cooldown_left_ > 0 ? 0 : bad_steps_ + 1;
  if (cooldown_left_ > 0) --cooldown_left_;
  if (bad_steps_ <= options_.patience) return;
  for (std::size_t group = 0; group < optimizer_->groups.size(); ++group) {
    constexpr double kSmallestChange = 1e-8;
    const double lr = optimizer_->groups[group].lr;
    const double lowered = std::max(lr * options_.factor, options_.min_lr);
    if (lr - lowered <= kSmallestChange) continue;
    optimizer_->set_lr(lowered, group);
    optimizer_->status.has_state = true;  // Only the optimizer remembers the cut.
  }
  cooldown_left_ = options_.cooldown;
  bad_steps_ = 0;
}

StateDict ReduceLROnPlateau::state_dict() const {
  status_->is_saved = true;
  return {{"best", stored(best_)},
          {"bad_steps", stored(bad_steps_)},
          {"cooldown_left", stored(cooldown_left_)}};
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  StateReader reader("ReduceLROnPlateau::load_state_dict", state);
  const std::tuple loaded{reader.real("best"), reader.count("bad_steps"),
                          reader.count("cooldown_left")};
  reader.require_all_taken();
  std::tie(best_, bad_steps_, cooldown_left_) = loaded;
  status_->is_lost = false;
}

}  // namespace lockstep::optim
