#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Repeats the run that `adam_values` in reference/make_reference.py makes with PyTorch.
template <class Kind>
struct Run {
  static Tensor start(int divisor) {
    return (arange(-9, 10).to(device(), DType::Float64) / divisor).requires_grad_();
  }
  Kind make_optimizer() const {
    Kind made({a, rare}, {.lr = 0.05, .weight_decay = 0.1});
    made.add_param_group({b}, {.lr = 0.02, .betas = {0.5, 0.9}, .weight_decay = 0.1});
    return made;
  }
  Tensor train(int first, int last) {
    for (int step = first; step < last; ++step) {
      optimizer.zero_grad();
      const Tensor loss = sin(a * b).sum();
      (step % 3 == 0 ? loss + exp(rare).sum() : loss).backward();
      optim::clip_grad_norm_({a, b, rare}, 2);
      optimizer.step();
      warm_up.step();
      steps.step();
    }
    return cat({a, b, rare});
  }

  Tensor a = start(4), b = start(5), rare = start(6);
  Kind optimizer = make_optimizer();
  optim::LinearLR warm_up{optimizer, {.start_factor = 0.1, .total_iters = 10}};
  optim::StepLR steps{optimizer, 30, {.gamma = 0.5}};
};

}  // namespace

TEST_CASE("Adam and AdamW, with groups, clipping and chained schedules, match PyTorch") {
  CHECK(gap(Run<optim::Adam>().train(0, 100), reference("adam").at("adam")) <= 1e-10);
  CHECK(gap(Run<optim::AdamW>().train(0, 100), reference("adam").at("adamw")) <= 1e-10);
}

TEST_CASE("loading the states of an optimizer and its schedules goes on with the same bits") {
  Run<optim::AdamW> first;
  Run<optim::AdamW> second;
  const Tensor weights = first.train(0, 7).detach();
  for (int i = 0; const Tensor& weight : {second.a, second.b, second.rare})
    weight.detach().copy_(weights.chunk(3)[i++]);
  second.optimizer.load_state_dict(first.optimizer.state_dict());
  second.warm_up.load_state_dict(first.warm_up.state_dict());
  second.steps.load_state_dict(first.steps.state_dict());
  CHECK(gap(first.train(7, 35), second.train(7, 35)) == 0);

  optim::SGD other({first.a, first.rare}, {.lr = 3});
  CHECK_ERROR(other.load_state_dict(first.optimizer.state_dict()), "only the state has");
  CHECK(other.lr() == 3);
  CHECK_ERROR(first.optimizer.load_state_dict(other.state_dict()), "no 'param_groups.1.lr'");
  CHECK_ERROR(other.add_param_group({first.a}, {}), "is in two groups");
  CHECK_ERROR(optim::Adam({first.a}, {.betas = {0.9, 1}}), "must lie in [0, 1)");
}

TEST_CASE("reduce-on-plateau matches PyTorch, also across a save") {
  const Tensor stored = reference("adam").at("plateau");
  optim::SGD optimizer({variable({0})}, {.lr = 1});
  StateDict state = optim::ReduceLROnPlateau(optimizer).state_dict();
  Numbers rates;
  for (const double metric : values(stored[0])) {
    optim::ReduceLROnPlateau plateau(optimizer,
                                     {.factor = 0.5, .patience = 1, .cooldown = 2, .min_lr = 0.1});
    plateau.load_state_dict(state);
    plateau.step(metric);
    state = plateau.state_dict();
    rates.push_back(optimizer.lr());
  }
  CHECK(rates == values(stored[1]));
}

TEST_CASE("a cosine schedule can warm up first") {
  optim::SGD optimizer({variable({0})}, {.lr = 3});
  optim::CosineAnnealingLR schedule(optimizer, 4, {.warmup_steps = 2});
  Numbers rates;
  for (int step = 0; step < 5; ++step, schedule.step()) rates.push_back(optimizer.lr());
  CHECK(gap(tensor(rates), Numbers{1, 2, 3, 1.5, 0}) <= 1e-15);
}

TEST_CASE(
    "a warm-up from 0 combines with a cosine that has a floor, and a later schedule starts anew") {
  optim::SGD optimizer({variable({0})}, {.lr = 5});
  optim::LinearLR warm_up(optimizer, {.start_factor = 0, .total_iters = 2});
  optim::CosineAnnealingLR cosine(optimizer, 2, {.eta_min = 1});
  Numbers rates{optimizer.lr()};
  for (int step = 0; step < 2; ++step) {
    warm_up.step();
    cosine.step();
    rates.push_back(optimizer.lr());
  }
  optim::StepLR later(optimizer, 1, {.gamma = 0.25});
  later.step();
  rates.push_back(optimizer.lr());
  CHECK(gap(tensor(rates), Numbers{0, 1.5, 1, 0.25}) <= 1e-15);
}

TEST_CASE("clipping takes any norm, and counts a tied weight once") {
  const Tensor w = variable({0, 0});
  for (const auto& norms : {std::pair(2.0, 5.0), {1, 7}, {INFINITY, 4}}) {
    w.set_grad(here(tensor({3.0, -4.0})));
    CHECK(optim::clip_grad_norm_({w, w}, 1, norms.first).item() == doctest::Approx(norms.second));
    CHECK(gap(w.grad() * norms.second, Numbers{3, -4}) <= 2e-6);
  }
}
