// Everything that is stepped is synchronised, or the program gets an error that names the tensor.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// The loss of a sample x is w * x, so its gradient is x.
struct Slope : nn::Module {
  Tensor w = add_parameter("w", variable({0}, {}));

  Tensor forward(const Tensor& x) const { return (w * x).mean(); }
  using Module::add_buffer;
  using Module::add_parameter;
};

/// Returns this rank's part of the batch [1, 2, 3, 10]. Of two ranks, the second has the 10.
Tensor uneven_part(const dist::ProcessGroup& world) {
  const Tensor all = here(tensor({1.0, 2.0, 3.0, 10.0}));
  return world.size() == 1 ? all : all.split(3)[world.rank()];
}

struct PlainDescent : optim::Optimizer {
  explicit PlainDescent(const std::vector<Tensor>& parameters) : Optimizer(parameters, 0.1) {}
  void step() override {
    for (const Tensor& p : parameters()) p.detach() -= lr() * p.grad();
  }
};

/// A model with a learned temperature `s` that its wrapper does not know.
struct WithTemperature {
  explicit WithTemperature(const dist::ProcessGroup& world)
      : x(uneven_part(world)), model(net, world) {}

  Tensor loss() const { return model(x) + (s * x).mean(); }
  void counted_backward() { model.backward(loss(), x.size(0)); }

  Tensor x;
  Tensor s = variable({0}, {});
  Slope net;
  dist::DistributedDataParallel<Slope> model;
};

nn::Linear layer_here(std::int64_t in, std::int64_t out) { return {in, out, {.device = device()}}; }

struct Forgetful : nn::Layer {
  nn::Linear a = layer_here(4, 8);
  nn::ReLU activation;
  nn::Linear& b = add_module("b", layer_here(8, 1));

  Tensor forward(const Tensor& x) override { return b(activation(a(x))); }
};

struct ForgetfulOfVector : nn::Layer {
  ForgetfulOfVector() { layers.push_back(layer_here(4, 8)); }
  Tensor forward(const Tensor& x) override { return b(layers[0](x)); }

  std::vector<nn::Linear> layers;
  nn::Linear& b = add_module("b", layer_here(8, 1));
};

struct ForgetfulOfTensor : nn::Layer {
  Tensor scale = ones({4}, {.device = device(), .requires_grad = true});
  nn::Linear& b = add_module("b", layer_here(4, 1));

  Tensor forward(const Tensor& x) override { return b(x * scale); }
};

/// Trains `parameters` on the loss that `forward` computes from a row of ones.
template <class Model, class Forward>
void descend(Model& model, const std::vector<Tensor>& parameters, int steps,
             const Forward& forward) {
  optim::SGD optimizer(parameters, {.lr = 0.01});
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    forward(here(ones({1, 4}))).sum().backward();
    optimizer.step();
  }
  model.check_replicas();
}

template <class Net>
void train_wrapped(Net net, const dist::ProcessGroup& world) {
  dist::DistributedDataParallel model(net, world);
  descend(model, net.parameters(), 2, model);
}

/// Steps with gradient 1, and gives a plateau schedule each rank's own loss after every 10 steps.
/// `steps` counts the steps that were completed.
template <class Optimizer>
void follow_own_loss(const dist::ProcessGroup& world, bool sharded, int& steps) {
  Slope net;
  dist::DistributedDataParallel model(net, world, {.sharded = sharded});
  Optimizer optimizer(net.parameters(), {.lr = 0.1});
  optim::ReduceLROnPlateau plateau(optimizer, {.patience = 0});
  while (steps < 30) {
    optimizer.zero_grad();
    model.backward(model(here(tensor({1.0}))), 1);
    optimizer.step();
    if (++steps % 10 == 0) plateau.step(steps > 10 ? 2 : 4 - 3 * world.rank());
  }
}

}  // namespace

TEST_CASE("a step with an outside parameter's summed gradient is refused, on one rank too") {
  for (const int ranks : {1, 2}) {
    on_ranks(ranks, [](dist::ProcessGroup& world) {
      WithTemperature run(world);
      optim::SGD optimizer({run.net.w, run.s}, {.lr = 0.1});
      run.counted_backward();
      CHECK_ERROR(optim::clip_grad_norm_(optimizer.parameters(), 1), "is outside the wrapper");
      CHECK_ERROR(optimizer.step(), "parameter 1, of shape [], is outside the wrapper");
      CHECK(Numbers{run.net.w.item(), run.s.item()} == Numbers{0, 0});

      PlainDescent own({run.s});
      own.step();
      CHECK_ERROR(own.zero_grad(), "parameter 0, of shape [], is outside the wrapper");
    });
  }
}

TEST_CASE("an outside parameter whose gradient the program sums and divides is trained") {
  for (const int ranks : {1, 2}) {
    on_ranks(ranks, [](dist::ProcessGroup& world) {
      WithTemperature run(world);
      optim::SGD optimizer({run.net.w, run.s}, {.lr = 0.1});
      const auto in_place = [&](const Tensor& s) {
        world.all_reduce(s.grad());
        s.grad() /= 4;
      };
      for (int step = 1; step <= 9; ++step) {
        optimizer.zero_grad();
        if (step == 7) run.s.register_post_accumulate_grad_hook(in_place);
        run.counted_backward();
        if (step <= 3) in_place(run.s);
        if (step > 3 && step < 7)
          run.s.set_grad(here(tensor({world.sum(run.s.grad().item()) / 4}, {})));
        optimizer.step();
        CHECK(gap(run.s, Numbers{-0.4 * step}) < 1e-14);
      }
      run.model.check_replicas();
    });
  }
}

TEST_CASE("a temperature that is registered in the wrapped module gets the mean's gradient") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    Slope net;
    const Tensor s = net.add_parameter("s", variable({0}, {}));
    dist::DistributedDataParallel model(net, world);
    const Tensor x = uneven_part(world);
    model.backward(model(x) + (s * x).mean(), x.size(0));
    optim::SGD(net.parameters(), {.lr = 0.1}).step();
    CHECK(gap(s, Numbers{-0.4}) < 1e-15);
  });
}

TEST_CASE("an outside parameter that drifts is found, whichever optimizer holds it") {
  for (const bool has_own_optimizer : {false, true}) {
    on_ranks(2, [=](dist::ProcessGroup& world) {
      WithTemperature run(world);
      PlainDescent optimizer(has_own_optimizer ? std::vector{run.s}
                                               : std::vector{run.net.w, run.s});
      run.loss().backward();
      optimizer.step();
      const TempFolder folder;
      CHECK_ERROR(dist::save_weights(folder / "w", run.net, world), "it is outside the wrapper");
      CHECK_ERROR(run.loss().backward(),
                  "of shape [], on rank 1 is not as on rank 0; it is outside");
    });
  }
}

TEST_CASE("one rank may train another model by itself") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    WithTemperature run(world);
    const Tensor probe = variable({1.0 + world.rank()});
    optim::SGD optimizer({probe}, {.lr = 1});
    for (int step = 0; step < 50; ++step) {
      run.model(run.x).backward();
      if (world.rank() != 0) continue;
      optimizer.zero_grad();
      probe.sum().backward();
      optimizer.step();
    }
    CHECK(probe.item() == (world.rank() == 0 ? -49 : 2));
  });
}

TEST_CASE("local parameters and buffers keep each rank's values, in the module and outside it") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const double rank = world.rank();
    Slope net;
    const Tensor inside =
        net.add_parameter("inside", dist::mark_local(variable(Numbers(1 + world.rank(), rank))));
    const Tensor seen = net.add_buffer("seen", dist::mark_local(here(tensor({rank}))));
    const Tensor outside = dist::mark_local(variable({0}));
    dist::DistributedDataParallel model(net, world);
    optim::SGD optimizer({net.w, inside, outside}, {.lr = 0.1});
    const Tensor x = uneven_part(world);
    for (int step = 0; step < 10; ++step) {
      optimizer.zero_grad();
      seen += 1;
      model.backward(model(x) + ((inside[0] + outside) * x).mean(), x.size(0));
      optimizer.step();
    }
    model.check_replicas();
    const double own_sum = world.rank() == 0 ? 6 : 10;
    CHECK(gap(net.w, Numbers{-4}) < 1e-14);
    CHECK(gap(inside[0], Numbers{rank - own_sum}) < 1e-14);
    CHECK(gap(outside, Numbers{-own_sum}) < 1e-14);
    CHECK(seen.item() == rank + 10);
    CHECK_ERROR(dist::mark_local(net.w), "mark it before wrapping");
    const TempFolder folder;
    CHECK_ERROR(dist::save_weights(folder / "w", net, world), "'inside' on rank 1 is not as on");
  });
}

TEST_CASE("a member that gets gradients but was never registered is an error") {
  for (const int ranks : {1, 2}) {
    on_ranks(ranks, [](dist::ProcessGroup& world) {
      CHECK_ERROR(train_wrapped(Forgetful(), world),
                  "the 'weight' of shape [8, 4] in an unregistered member of the model gets "
                  "gradients, but is neither trained nor saved; register it with add_module");
      nn::Sequential outer{nn::ReLU(), Forgetful()};
      CHECK_ERROR(train_wrapped(std::move(outer), world), "in an unregistered member of '1'");
      CHECK_ERROR(train_wrapped(ForgetfulOfVector(), world),
                  "that the forward uses gets gradients");
      CHECK_ERROR(train_wrapped(ForgetfulOfTensor(), world), "a tensor of shape [4] that the");

      Forgetful net;
      dist::DistributedDataParallel model(net, world);
      CHECK_ERROR(descend(model, net.parameters(), 1, std::ref(net)),
                  "register it with add_module");
      const TempFolder folder;
      CHECK_ERROR(dist::save_weights(folder / "w", net, world), "register it with add_module");
    });
  }
}

TEST_CASE("a frozen member needs no registering, nor does a fixed model outside the module") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    Forgetful net;
    net.a.requires_grad_(false);
    nn::Linear before = layer_here(4, 4);
    nn::Linear after = layer_here(1, 1);
    dist::DistributedDataParallel model(net, world);
    CHECK_NOTHROW(descend(model, net.parameters(), 9,
                          [&](const Tensor& x) { return after(model(before(x))); }));
  });
}

TEST_CASE("a member that is trained without being registered is not left out of a file") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    Forgetful net;
    dist::DistributedDataParallel model(net, world);
    optim::SGD of_member(net.a.parameters());
    CHECK_NOTHROW(descend(model, net.parameters(), 3, model));
    const TempFolder folder;
    CHECK_ERROR(dist::save_weights(folder / "w", net, world), "is trained, but would not be saved");
  });
}

TEST_CASE("weights that differ by rank are not saved as if they were one model's") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const nn::Linear slice(here(arange(4.0).view({4, 1}).chunk(2)[world.rank()].clone()));
    const TempFolder folder;
    CHECK_ERROR(dist::save_weights(folder / "w", slice, world),
                "make a slice with split_parameter");
  });
}

TEST_CASE("a learning rate that comes to differ by rank is named within a few steps") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    int steps = 0;
    const Text error = error_of([&] { follow_own_loss<optim::SGD>(world, false, steps); });
    CHECK(error == has("'w' on rank 1 is not as on rank 0; its learning rate differs"));
    CHECK(error == has("rank 0: 0.1\n  rank 1: 0.01"));
    CHECK(steps == 23);

    steps = 0;
    CHECK_ERROR(follow_own_loss<dist::ShardedOptimizer<optim::SGD>>(world, true, steps),
                "the update of 'w' on rank 1 is not as on rank 0; its learning rate differs");
    CHECK(steps == 23);
  });
}

TEST_CASE("weights that one rank has loaded are not mixed with the others' by a sharded step") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    Slope net;
    dist::DistributedDataParallel model(net, world, {.sharded = true});
    if (world.rank() == 0) net.load_state_dict({{"w", ones({})}});
    CHECK_ERROR(model(uneven_part(world)).backward(), "'w' on rank 1 is not as on rank 0");
  });
}

TEST_CASE("fully sharded parameters that are stepped with different settings are found") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::FullySharded net(layer_here(4, 2), world);
    dist::DistributedDataParallel model(net, world, {.sharded = true});
    dist::ShardedOptimizer<optim::SGD> optimizer(net.parameters(),
                                                 {.weight_decay = 0.1 * world.rank()});
    model(here(ones({1, 4}))).sum().backward();
    optimizer.step();
    CHECK_ERROR(model.check_replicas(), "the update of 'weight' on rank 1 is not as on rank 0");
  });
}
