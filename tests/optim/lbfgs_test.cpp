#include "support/support.hpp"

using namespace lockstep;
using namespace test;
using enum optim::LineSearch;

namespace {

std::function<Tensor()> rosenbrock(optim::LBFGS& optimizer, const Tensor& a, const Tensor& b) {
  return [&optimizer, a, b] {
    optimizer.zero_grad();
    Tensor loss = (square(1 - a) + 100 * square(b - a * a)).sum();
    loss.backward();
    return loss;
  };
}

}  // namespace

TEST_CASE("L-BFGS takes PyTorch's steps, and goes on from a saved state") {
  const StateDict all = reference("second_order");
  for (const bool searches : {false, true}) {
    INFO("searches: ", searches);
    const Tensor a = variable({-1.2, 0.5}), b = variable({1, -1});
    StateDict state;
    for (int step = 0; step < 4; ++step) {
      optim::LBFGS optimizer({a, b}, {.lr = searches ? 1 : 0.5,
                                      .max_iter = 5,
                                      .history_size = 4,
                                      .line_search_fn = searches ? StrongWolfe : None});
      if (step > 0) optimizer.load_state_dict(state);
      const Tensor loss = optimizer.step(rosenbrock(optimizer, a, b));
      state = optimizer.state_dict();
      const Tensor expected = all.at(searches ? "lbfgs/strong_wolfe" : "lbfgs/plain")[step];
      CHECK(gap(cat({here(loss).view({1}), a.detach(), b.detach()}), expected) < 1e-7);
    }
  }
}

TEST_CASE("L-BFGS backs away from a loss that is not finite, or throws and loses nothing") {
  for (const optim::LineSearch search : {None, StrongWolfe}) {
    const Tensor x = variable({0.5});
    optim::LBFGS optimizer({x}, {.line_search_fn = search});
    const auto closure = [&] {
      optimizer.zero_grad();
      Tensor loss = (10 * x - log(x)).sum();
      loss.backward();
      return loss;
    };
    if (search == None) CHECK_ERROR(optimizer.step(closure), "not finite");
    if (search == StrongWolfe) optimizer.step(closure);
    CHECK(std::abs(x.item() - (search == None ? 0.5 : 0.1)) < 1e-5);
  }
}

TEST_CASE("L-BFGS names a wrong use") {
  const Tensor x = variable({1});
  optim::LBFGS optimizer({x});
  CHECK_ERROR(optimizer.step(), "give it a closure");
  CHECK_ERROR(optimizer.step([&] { return x.sum(); }), "must call backward");
  CHECK_ERROR(optim::LBFGS({x}, {.history_size = 0}), "1 or more");
  optim::LBFGS mixed({x, here(ones({1})).requires_grad_()});
  CHECK_ERROR(mixed.step([&] { return x.sum(); }), "all float32 or all float64");
}

TEST_CASE("a checkpoint resumes L-BFGS with the same bits") {
  const TempFolder folder;
  on_ranks(1, [&](const dist::ProcessGroup& world) {
    const auto train = [&](const std::string& name, int steps) {
      const Tensor a = variable({-1.2}), b = variable({1});
      optim::LBFGS optimizer({a, b}, {.max_iter = 3, .line_search_fn = StrongWolfe});
      dist::Checkpoint checkpoint(folder / name, world);
      checkpoint.track("a", a);
      checkpoint.track("b", b);
      checkpoint.track("optimizer", optimizer);
      checkpoint.restore();
      for (int step = 0; step < steps; ++step) optimizer.step(rosenbrock(optimizer, a, b));
      checkpoint.save();
      return cat({a.detach(), b.detach()});
    };
    train("stopped", 2);
    CHECK(gap(train("stopped", 2), train("whole", 4)) == 0);
  });
}
