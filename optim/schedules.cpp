#include <numbers>

#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/optim/optimizer_state.hpp>
#include <lockstep/optim/schedules.hpp>

/// The schedules that were made for one optimizer before any of them stepped. They start from the
/// same initial rates, and their factors multiply.
struct lockstep::detail::ScheduleChain {
  struct Member {
    std::function<double(double, std::int64_t)> curve;
    std::int64_t steps = 0;
  };

  /// Returns the rate that the schedules alone give `group`, without any `set_lr` by the user.
  double planned_lr(std::size_t group) const {
    const double initial = initial_lrs[group];
    double lr = members[0].curve(initial, members[0].steps);
    for (std::size_t i = 1; i < members.size() && initial > 0; ++i)
      lr *= members[i].curve(initial, members[i].steps) / initial;
    return lr;
  }

  /// Returns whether a new schedule may still join: no member has stepped, and the optimizer's
  /// groups and rates are as the chain left them.
  bool can_be_joined(const optim::Optimizer& optimizer) const {
    bool unchanged =
        optimizer.num_groups() == initial_lrs.size() &&
        std::ranges::all_of(members, [](const Member& member) { return member.steps == 0; });
    for (std::size_t group = 0; unchanged && group < initial_lrs.size(); ++group)
      unchanged = optimizer.lr(group) == planned_lr(group);
    return unchanged;
  }

  std::vector<double> initial_lrs;
  std::vector<Member> members;
};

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

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer, Curve curve)
    : optimizer_(&optimizer), chain_(OptimizerAccess::state(optimizer)->latest_schedules.lock()) {
  if (!chain_ || !chain_->can_be_joined(optimizer)) {
    OptimizerAccess::state(optimizer)->latest_schedules = chain_ =
        std::make_shared<ScheduleChain>();
    for (std::size_t group = 0; group < optimizer.num_groups(); ++group)
      chain_->initial_lrs.push_back(optimizer.lr(group));
  }
  index_ = chain_->members.size();
  chain_->members.push_back({std::move(curve)});
  for (std::size_t group = 0; group < optimizer.num_groups(); ++group)
    optimizer.set_lr(chain_->planned_lr(group), group);
}

void LRScheduler::step() {
  if (optimizer_->num_groups() != chain_->initial_lrs.size())
    fail(
        "[LRScheduler] the optimizer has gained a group; add all groups before making the "
        "schedule");
  // If something else has changed a rate, such as the user's `set_lr`, keep its ratio to the
  // planned rate.
  std::vector<double> other_factors;
  for (std::size_t group = 0; group < optimizer_->num_groups(); ++group) {
    const double planned = chain_->planned_lr(group);
    other_factors.push_back(planned > 0 ? optimizer_->lr(group) / planned : 1);
  }
  ++chain_->members[index_].steps;
  for (std::size_t group = 0; group < other_factors.size(); ++group)
    optimizer_->set_lr(chain_->planned_lr(group) * other_factors[group], group);
}

StateDict LRScheduler::state_dict() const {
  return {{"steps", stored(chain_->members[index_].steps)},
          {"initial_lrs", tensor(chain_->initial_lrs)}};
}

void LRScheduler::load_state_dict(const StateDict& state) {
  StateReader reader("LRScheduler::load_state_dict", state);
  const std::int64_t steps = reader.count("steps");
  const Tensor initial_lrs = reader.take("initial_lrs", {std::ssize(chain_->initial_lrs)});
  reader.require_all_taken();
  chain_->members[index_].steps = steps;
  chain_->initial_lrs = initial_lrs.to_vector<double>();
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
    : optimizer_(&optimizer),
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
  const bool better = options_.mode == PlateauMode::Min ? metric < best_ * (1 - options_.threshold)
                                                        : metric > best_ * (1 + options_.threshold);
  if (better) best_ = metric;
  bad_steps_ = better || cooldown_left_ > 0 ? 0 : bad_steps_ + 1;
  if (cooldown_left_ > 0) --cooldown_left_;
  if (bad_steps_ <= options_.patience) return;
  for (std::size_t group = 0; group < optimizer_->num_groups(); ++group) {
    constexpr double kSmallestChange = 1e-8;
    const double lowered = std::max(optimizer_->lr(group) * options_.factor, options_.min_lr);
    if (optimizer_->lr(group) - lowered > kSmallestChange) optimizer_->set_lr(lowered, group);
  }
  cooldown_left_ = options_.cooldown;
  bad_steps_ = 0;
}

StateDict ReduceLROnPlateau::state_dict() const {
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
}

}  // namespace lockstep::optim
