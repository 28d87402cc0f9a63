// Higher derivatives and L-BFGS under the wrapper.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

Tensor row_slopes(const Tensor& y, const Tensor& x) {
  return autograd::grad(y.sum(), {x}, {.create_graph = true})[0];
}

}  // namespace

TEST_CASE("a gradient penalty and a residual give one rank's gradients on several") {
  enum class Kind : std::uint8_t { Plain, BatchNorm, Sharded };
  for (const Kind kind : {Kind::Plain, Kind::BatchNorm, Kind::Sharded}) {
    INFO("kind ", static_cast<int>(kind));
    for (const int rows : {7, 2}) {
      on_ranks(3, [&](const dist::ProcessGroup& world) {
        const auto train = [&](const dist::ProcessGroup& group) {
          manual_seed(1);
          nn::Sequential net{nn::Linear(2, 5)};
          if (kind == Kind::BatchNorm) net.append(nn::BatchNorm1d(5));
          net.append(nn::Tanh());
          net.append(nn::Linear(5, 1));
          net.to(DType::Float64);
          net.to(device());
          const Tensor points = here(randn({rows, 2}, {.dtype = DType::Float64}));
          const auto run = [&](auto& model, auto& optimizer) {
            for (int step = 0; step < 2; ++step) {
              const data::BatchScope batch(rows, group.size(), group.rank(), {.index = step});
              const Tensor x = batch.of(points).detach().requires_grad_();
              const Tensor u = model(x);
              const Tensor first = row_slopes(u, x);
              const Tensor second = row_slopes(first.select(1, 0), x);
              const Tensor loss = square(square(first).sum(1) - 1).mean() +
                                  square(u.select(1, 0) - second.select(1, 0)).mean();
              optimizer.zero_grad();
              model.backward(loss, batch.rows());
              optimizer.step();
            }
            const NoGradGuard no_grad;
            model.module().eval();
            return model(points);
          };
          if (kind == Kind::Sharded) {
            dist::FullySharded layer(std::move(net), group);
            dist::DistributedDataParallel model(layer, group, {.sharded = true});
            dist::ShardedOptimizer<optim::SGD> optimizer(layer.parameters(), {.lr = 0.01});
            return run(model, optimizer);
          }
          dist::DistributedDataParallel model(net, group);
          optim::SGD optimizer(net.parameters(), {.lr = 0.01});
          return run(model, optimizer);
        };
        const Tensor alone = train(world.split(world.rank()));
        CHECK(gap(train(world), alone) < 1e-9);
      });
    }
  }
}

TEST_CASE("grad refuses a derivative that would depend on the number of ranks") {
  on_ranks(2, [](const dist::ProcessGroup& world) {
    nn::Linear net(2, 1);
    net.to(device());
    dist::DistributedDataParallel model(net, world);
    const data::BatchScope batch(4, world.size(), world.rank());
    const Tensor x = batch.of(here(ones({4, 2}))).detach().requires_grad_();
    CHECK_ERROR(autograd::grad(model(x).mean(), {x}, {.create_graph = true}),
                "differentiate the sum");
    CHECK_ERROR(autograd::grad(model(x).mean(), {x}), "differentiate the sum");
    CHECK_ERROR(autograd::grad(model(x).mean(), net.parameters(), {.create_graph = true}),
                "differentiate the sum");
    CHECK_ERROR(autograd::grad(dist::differentiable::all_reduce(model(x).sum(), world), {x}),
                "differentiate before the collective");
  });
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
          optim::LBFGS optimizer(net.parameters(),
                                 {.max_iter = 4, .line_search_fn = optim::LineSearch::StrongWolfe});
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
