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

TEST_CASE("L-BFGS makes one rank's moves on several, whatever the loss was divided by") {
  for (const int rows : {11, 2}) {
    for (const bool is_counted : {true, false}) {
      on_ranks(3, [&](const dist::ProcessGroup& world) {
        const auto train = [&](const dist::ProcessGroup& group) {
          manual_seed(2);
          nn::Sequential net{nn::Linear(2, 4), nn::Tanh(), nn::Linear(4, 1)};
          net.to(DType::Float64);
          net.to(device());
          const Tensor points = here(randn({rows, 2}, {.dtype = DType::Float64}));
          dist::DistributedDataParallel model(net, group);
          optim::LBFGS optimizer(net.parameters(), {.max_iter = 4, .line_search_fn = StrongWolfe});
          const auto closure = [&] {
            const data::BatchScope batch(rows, group.size(), group.rank());
            const Tensor x = batch.of(points);
            const Tensor errors = square(model(x) - sin(x.sum(1, true)));
            const Tensor mask = x.slice(1, 0, 1) >= points[0][0];
            Tensor loss = errors.mean() + (errors * mask).sum() / mask.sum();
            optimizer.zero_grad();
            is_counted ? model.backward(loss, batch.rows()) : loss.backward();
            return loss;
          };
          const Tensor first = optimizer.step(closure);
          return stack({first, optimizer.step(closure)});
        };
        const Tensor alone = train(world.split(world.rank()));
        CHECK(alone[1].item() < alone[0].item());
        CHECK(gap(train(world), alone) < 1e-9);
      });
    }
  }
}

TEST_CASE("under the wrapper, L-BFGS adds up several passes, and refuses another loss") {
  on_ranks(2, [](const dist::ProcessGroup& world) {
    nn::Linear net(1, 1);
    net.to(device());
    dist::DistributedDataParallel model(net, world);
    optim::LBFGS optimizer(net.parameters(), {.max_iter = 1});
    const auto closure_with = [&](int passes, double extra) {
      return [&, passes, extra] {
        optimizer.zero_grad();
        const Tensor loss = square(model(here(ones({1, 1})))).mean();
        for (int i = 0; i < passes; ++i)
          model.backward(square(model(here(ones({1, 1})))).mean(), 1);
        return passes * loss + extra * world.rank();
      };
    };
    const double one = square(net(here(ones({1, 1})))).item();
    CHECK(std::abs(optimizer.step(closure_with(2, 0)).item() - 2 * one) < 1e-6);
    CHECK_ERROR(optimizer.step(closure_with(1, 0.5)), "on the loss that it returns");
    CHECK_ERROR(optimizer.step(closure_with(0, 0)), "on the loss that it returns");
  });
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
