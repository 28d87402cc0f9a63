#include <cmath>
#include <numbers>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

optim::SGD sgd_at(double lr) { return optim::SGD({variable({0})}, {.lr = lr}); }

void advance(optim::LRScheduler& schedule, int steps) {
  for (int step = 0; step < steps; ++step) schedule.step();
}

/// Returns the rate now and after each of the next steps, `count` in all.
Tensor rates(const optim::Optimizer& optimizer, optim::LRScheduler& schedule, int count) {
  Numbers all{optimizer.lr()};
  while (std::ssize(all) < count) {
    schedule.step();
    all.push_back(optimizer.lr());
  }
  return tensor(all);
}

double cosine_at(double step, double total) {
  return 0.05 * (1 + std::cos(std::numbers::pi * step / total));
}

enum class Order : std::uint8_t { OptimizerFirst, ScheduleFirst, ScheduleMadeLate };
constexpr std::array kOrders{Order::OptimizerFirst, Order::ScheduleFirst, Order::ScheduleMadeLate};

/// Loads both states into a new optimizer and the schedule from `make`, and returns three rates.
template <class Make>
Tensor resumed_rates(const StateDict& of_optimizer, const StateDict& of_schedule, Order order,
                     const Make& make) {
  optim::SGD optimizer = sgd_at(0.1);
  if (order == Order::ScheduleMadeLate) optimizer.load_state_dict(of_optimizer);
  auto schedule = make(optimizer);
  if (order == Order::OptimizerFirst) optimizer.load_state_dict(of_optimizer);
  schedule.load_state_dict(of_schedule);
  if (order == Order::ScheduleFirst) optimizer.load_state_dict(of_optimizer);
  return rates(optimizer, schedule, 3);
}

}  // namespace

TEST_CASE("an extended schedule resumes on its new curve, with the factor of a set_lr") {
  const auto longer = [](auto& optimizer) { return optim::CosineAnnealingLR(optimizer, 20); };
  for (const int saved_at : {8, 10}) {
    for (const double factor : {1.0, 0.5}) {
      optim::SGD optimizer = sgd_at(0.1);
      optim::CosineAnnealingLR schedule(optimizer, 10);
      advance(schedule, 3);
      optimizer.set_lr(optimizer.lr() * factor);
      advance(schedule, saved_at - 3);
      const Numbers right{cosine_at(saved_at, 20), cosine_at(saved_at + 1, 20),
                          cosine_at(saved_at + 2, 20)};
      for (const Order order : kOrders) {
        const Tensor resumed =
            resumed_rates(optimizer.state_dict(), schedule.state_dict(), order, longer);
        CHECK(gap(resumed / factor, right) <= 1e-15);
      }
    }
  }
}

TEST_CASE("a warm-up resumes with the same bits in any order of loading") {
  for (const double start : {0.01, 0.0}) {
    const auto make = [start](auto& optimizer) {
      return optim::LinearLR(optimizer, {.start_factor = start});
    };
    for (const int saved_at : {0, 2, 7}) {
      optim::SGD optimizer = sgd_at(0.1);
      optim::LinearLR schedule = make(optimizer);
      advance(schedule, saved_at);
      if (saved_at == 2) optim::ReduceLROnPlateau(optimizer, {.patience = 0}).step(NAN);
      const StateDict of_optimizer = optimizer.state_dict();
      const StateDict of_schedule = schedule.state_dict();
      const Tensor unbroken = rates(optimizer, schedule, 3);
      if (saved_at == 7) CHECK(values(unbroken) == Numbers(3, 0.1));
      for (const Order order : kOrders)
        CHECK(gap(resumed_rates(of_optimizer, of_schedule, order, make), unbroken) == 0);
    }
  }
}

TEST_CASE("a schedule that is loaded alone sets its rate") {
  optim::SGD saved = sgd_at(0.1);
  optim::CosineAnnealingLR saved_schedule(saved, 10);
  advance(saved_schedule, 4);
  optim::SGD optimizer = sgd_at(0.1);
  optim::CosineAnnealingLR schedule(optimizer, 10);
  schedule.load_state_dict(saved_schedule.state_dict());
  CHECK(optimizer.lr() == saved.lr());
}

TEST_CASE("the factor of a set_lr outlasts a planned rate of 0") {
  optim::SGD optimizer = sgd_at(1);
  optim::LambdaLR schedule(optimizer, [](std::int64_t step) { return step == 1 ? 0.0 : 1.0; });
  optimizer.set_lr(0.5);
  schedule.step();
  optimizer.set_lr(optimizer.lr() * 0.9);
  CHECK(values(rates(optimizer, schedule, 2)) == Numbers{0, 0.5});
}

TEST_CASE("a schedule after one that ended at 0 starts from the initial rate, or from a set_lr") {
  const auto finished = [] {
    optim::SGD optimizer = sgd_at(0.1);
    optim::CosineAnnealingLR schedule(optimizer, 10);
    advance(schedule, 10);
    return optimizer;
  };
  optim::SGD optimizer = finished();
  optim::SGD resumed = sgd_at(7);
  resumed.load_state_dict(optimizer.state_dict());
  optim::LambdaLR decay(optimizer, [](std::int64_t step) { return 1.0 / (1.0 + step); });
  CHECK(gap(rates(optimizer, decay, 3), Numbers{0.1, 0.05, 0.1 / 3}) <= 1e-15);
  optim::CosineAnnealingLR again(resumed, 2);
  CHECK(gap(rates(resumed, again, 3), Numbers{0.1, 0.05, 0}) <= 1e-15);
  for (const double chosen : {0.02, 0.0}) {
    optim::SGD reset = finished();
    reset.set_lr(chosen);
    const optim::CosineAnnealingLR next(reset, 10);
    CHECK(reset.lr() == chosen);
  }
}

TEST_CASE("schedules follow an optimizer that is moved") {
  auto first = std::make_unique<optim::SGD>(sgd_at(1));
  optim::StepLR schedule(*first, 1, {.gamma = 0.5});
  optim::ReduceLROnPlateau plateau(*first, {.factor = 0.25, .patience = 0});
  const optim::SGD moved(std::move(*first));
  first.reset();
  schedule.step();
  plateau.step(NAN);
  CHECK(moved.lr() == 0.125);
}

TEST_CASE("a plateau is found whatever the metric's sign") {
  for (const auto mode : {optim::PlateauMode::Min, optim::PlateauMode::Max}) {
    for (const double metric : {1.0, -1.0}) {
      optim::SGD optimizer = sgd_at(0.1);
      optim::ReduceLROnPlateau plateau(optimizer, {.mode = mode, .patience = 2});
      for (int step = 0; step < 4; ++step) plateau.step(metric);
      CHECK(optimizer.lr() == 0.1 * 0.1);
    }
  }
}

TEST_CASE("a further group has the constructor's value of each setting that it leaves out") {
  const Tensor a = variable({1}), b = variable({1}), c = variable({1});
  optim::SGD sgd({a}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.5});
  sgd.add_param_group({b}, {.weight_decay = 0});
  sgd.add_param_group({c}, optim::SGDOptions{.lr = 0.2});
  for (const Tensor& weight : {b, c}) weight.set_grad(ones_like(weight));
  sgd.step();
  sgd.step();
  CHECK(gap(cat({b, c}), Numbers{1 - 0.29, 1 - 0.4}) <= 1e-15);

  // With a gradient of 0, only AdamW's decoupled decay moves a weight by this little.
  const Tensor d = variable({1});
  optim::AdamW adamw({a}, {.lr = 0.1, .weight_decay = 0.5});
  adamw.add_param_group({d}, {.betas = {0.5, 0.9}});
  d.set_grad(zeros_like(d));
  adamw.step();
  CHECK(gap(d, Numbers{0.95}) <= 1e-15);
}
