// The moving average of weights, alone and with every way of spreading a model over ranks.

#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Two layers that share one weight.
struct TiedPair : nn::Module {
  nn::Linear& first = add_module("first", nn::Linear(2, 2, {.bias = false, .device = device()}));
  nn::Linear& second = add_module("second", nn::Linear(first.weight));
};

enum class Spread : std::uint8_t { Replicas, ShardedOptimizer, FullySharded };

/// A training run with an average, in which step n always learns from the same global batch.
struct AveragedRun {
  AveragedRun(const dist::ProcessGroup& group, Spread how) : world(group), spread(how) {}

  nn::Sequential make_net() const {
    manual_seed(2);
    const nn::LinearOptions options{.device = device(), .dtype = DType::Float64};
    nn::Linear first(3, 3, options);
    nn::Linear last(3, 1, options);
    if (spread != Spread::FullySharded)
      return nn::Sequential{std::move(first), nn::Tanh(), std::move(last)};
    return nn::Sequential{dist::FullySharded(std::move(first), world), nn::Tanh(),
                          dist::FullySharded(std::move(last), world)};
  }
  std::unique_ptr<optim::Optimizer> make_optimizer() {
    const optim::SGDOptions options{.lr = 0.1};
    if (spread == Spread::Replicas) return std::make_unique<optim::SGD>(net.parameters(), options);
    return std::make_unique<dist::ShardedOptimizer<optim::SGD>>(net.parameters(), options);
  }
  static Tensor batch(int step) {
    return here(sin(arange(18, {.dtype = DType::Float64}) * (step + 1)).view({6, 3}));
  }
  Tensor step(const Tensor& x) {
    optimizer->zero_grad();
    Tensor loss = (model(x) - 1).square().mean();
    model.backward(loss, x.size(0));
    optimizer->step();
    ema.update();
    return loss;
  }
  Tensor own_rows(int step) const {
    return batch(step).slice(0, world.rank(), 6, world.size()).clone();
  }
  void train(int from, int to) {
    for (int n = from; n < to; ++n) step(own_rows(n));
  }
  /// Returns the averages, the model's weights, and what the averaged model predicts.
  StateDict results() {
    StateDict all = dist::gather_state_dict(ema.state_dict());
    {
      const NoGradGuard no_grad;
      const auto averaged = ema.swap_in();
      all.insert("prediction", net(batch(0)));
    }
    for (const auto& [name, tensor] : dist::gather_state_dict(net.state_dict()))
      all.insert(name, tensor);
    return all;
  }
  dist::Checkpoint checkpoint(const std::string& folder) {
    dist::Checkpoint made(folder, world);
    made.track("model", net);
    made.track("optimizer", *optimizer);
    made.track("ema", ema);
    return made;
  }

  dist::ProcessGroup world;
  Spread spread;
  nn::Sequential net = make_net();
  dist::DistributedDataParallel<nn::Sequential> model{
      net, world, {.drift_check_every = 1, .sharded = spread != Spread::Replicas}};
  std::unique_ptr<optim::Optimizer> optimizer = make_optimizer();
  optim::EMA ema{net, {.decay = 0.7}};
};

}  // namespace

TEST_CASE("EMA agrees with PyTorch's AveragedModel") {
  for (const bool use_buffers : {false, true}) {
    manual_seed(3);
    nn::Sequential net{nn::Linear(2, 3), nn::BatchNorm1d(3)};
    optim::EMA ema(net, {0.8, use_buffers});
    net.to(device());
    for (int step = 0; step < 4; ++step) {
      const NoGradGuard no_grad;
      net(here(randn({5, 2})));
      for (const Tensor& parameter : net.parameters()) parameter += here(randn(parameter.shape()));
      ema.update();
    }
    const StateDict expected = section(reference("ema"), use_buffers ? "1/" : "0/");
    // PyTorch rounds its average of this count down at each update. Here it is copied.
    if (use_buffers) expected.at("module.1.num_batches_tracked").fill_(4);
    CHECK(gap(ema.state_dict(), expected) < 1e-6);
  }
}

TEST_CASE("EMA averages bfloat16 in float32, and swaps the averages in and out") {
  TiedPair net;
  net.to(DType::BFloat16);
  const Tensor weight = net.first.weight;
  optim::EMA ema(net);
  nn::init::ones_(weight);
  ema.update();
  nn::init::constant_(weight, 2);
  for (int step = 0; step < 20; ++step) ema.update();
  const Tensor average = ema.state_dict().at("module.second.weight");
  CHECK(average.dtype() == DType::Float32);
  CHECK(gap(average, Numbers(4, 2 - std::pow(0.999, 20))) < 2e-6);
  {
    const auto averaged = ema.swap_in();
    CHECK(equal(weight, average.to(DType::BFloat16)));
    CHECK_ERROR(ema.update(), "[EMA::update] the averages are swapped in");
    CHECK_ERROR(ema.state_dict(), "swapped in");
    CHECK_ERROR(ema.swap_in(), "swapped in");
  }
  CHECK(values(weight) == Numbers(4, 2));
  ema.set_decay(0);
  ema.update();
  CHECK(gap(ema.state_dict().at("module.first.weight"), Numbers(4, 2)) < 1e-6);
}

TEST_CASE("EMA refuses a bad decay, a state that does not fit, and late sharding") {
  nn::Linear net(2, 2, {.device = device()});
  CHECK_ERROR(optim::EMA(net, {.decay = 1.5}), "decay is 1.5");
  CHECK_ERROR(optim::EMA(net, {.decay = NAN}), "it must lie in [0, 1]");
  optim::EMA ema(net);
  ema.update();
  const StateDict kept = ema.state_dict();
  CHECK_ERROR(ema.load_state_dict(optim::EMA(nn::Linear(2, 3)).state_dict()), "has shape [3, 2]");
  CHECK_ERROR(ema.load_state_dict(net.state_dict()), "the state has no 'n_averaged'");
  CHECK(ema.state_dict().at("n_averaged").item() == 1);
  ema.update();
  CHECK_ERROR(ema.load_state_dict(kept), "has changed since state_dict() returned it");
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::Linear whole(2, 2, {.device = device()});
    optim::EMA early(whole);
    early.update();
    const dist::FullySharded sharded(std::move(whole), world);
    CHECK_ERROR(early.update(), "has been sharded or split since the first update");
  });
}

TEST_CASE("EMA is the same on any ranks and shards, and resumes on others") {
  const TempFolder folder;
  on_ranks(3, [&](dist::ProcessGroup& world) {
    AveragedRun alone(world.split(world.rank(), 0), Spread::Replicas);
    alone.train(0, 6);
    const StateDict expected = alone.results();
    CHECK(gap(expected.at("module.0.weight"), expected.at("0.weight")) > 1e-3);
    const dist::ProcessGroup fewer = world.split(world.rank() / 2, world.rank());

    for (const Spread spread : {Spread::Replicas, Spread::ShardedOptimizer, Spread::FullySharded}) {
      INFO("spread ", static_cast<int>(spread));
      const std::string path = folder / std::to_string(static_cast<int>(spread));
      AveragedRun run(world, spread);
      run.train(0, 3);
      run.results();  // An evaluation must leave the training as it was.
      run.checkpoint(path).save();
      run.train(3, 6);
      CHECK(gap(run.results(), expected) < 1e-12);

      const auto resumed_on = [&](const dist::ProcessGroup& group, Spread how) {
        AveragedRun resumed(group, how);
        CHECK(resumed.checkpoint(path).restore());
        resumed.train(3, 6);
        return resumed.results();
      };
      CHECK(gap(resumed_on(world, spread), run.results()) == 0);
      if (world.rank() < 2) CHECK(gap(resumed_on(fewer, Spread::FullySharded), expected) < 1e-12);
      world.barrier();
    }
  });
}

TEST_CASE("one rank alone may evaluate the averages") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    AveragedRun run(world, Spread::Replicas);
    AveragedRun undisturbed(world, Spread::Replicas);
    run.train(0, 2);
    if (world.rank() == 0) run.results();
    run.train(2, 4);
    undisturbed.train(0, 4);
    CHECK(gap(run.results(), undisturbed.results()) == 0);
  });
}

TEST_CASE("EMA, sort and cumsum are replayed inside a captured step") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const auto train = [&](bool enabled) {
      AveragedRun run(world, Spread::Replicas);
      dist::StepGraph step(world,
                           [&](const Tensor& x) {
                             const Tensor long_row = x.expand({4, 3, 3}).flatten();
                             return run.step(x.sort().values) * long_row.cumsum(0).topk(2).values;
                           },
                           {enabled});
      std::vector<Tensor> outputs;
      for (int n = 0; n < 10; ++n) {
        run.ema.set_decay(n / 10.0);
        outputs.push_back(step(run.own_rows(n)));
        if (n == 7) outputs.push_back(run.results().at("prediction").flatten());
      }
      CHECK((step.replays() >= 4) == (enabled && !device().is_cpu()));
      StateDict all = run.results();
      all.insert("outputs", cat(outputs));
      return all;
    };
    const StateDict expected = train(false);
    CHECK(gap(train(true), expected) == 0);
  });
}

TEST_CASE("an EMA that is not tracked is refused, if the run is one that resumes") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    for (const Spread spread : {Spread::Replicas, Spread::FullySharded}) {
      const auto without_ema = [&](AveragedRun& run) {
        dist::Checkpoint made(folder / std::to_string(static_cast<int>(spread)), world);
        made.track("model", run.net);
        made.track("optimizer", *run.optimizer);
        return made;
      };
      {
        AveragedRun run(world, spread);
        dist::Checkpoint checkpoint = without_ema(run);
        run.train(0, 1);
        checkpoint.save();  // So far, this may be a store for the best weights.
        checkpoint.restore();
        run.train(1, 2);
        CHECK_ERROR(checkpoint.save(), "the EMA has state that a resumed run would lack");
      }
      AveragedRun resumed(world, spread);
      without_ema(resumed).restore();
      CHECK_ERROR(resumed.ema.update(), "saved without the EMA's state");
      CHECK_ERROR(resumed.ema.swap_in(), "saved without the EMA's state");
      optim::EMA afresh(resumed.net);
      afresh.update();
      CHECK(afresh.state_dict().at("n_averaged").item() == 1);
    }
  });
}

TEST_CASE("EMA of a split model is that of the whole model, and resumes as a whole one") {
  const TempFolder folder;
  on_ranks(2, [&](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    // The first run saves after two steps, and a later one starts from there.
    const auto outcome = [&](bool is_split, bool has_checkpoint) {
      manual_seed(2);
      const nn::LinearOptions options{.device = device(), .dtype = DType::Float64};
      nn::Linear in(3, 5, options);
      nn::Linear out(5, 1, options);
      nn::Sequential net = is_split ? nn::Sequential{dist::ColumnParallelLinear(in, mesh),
                                                     nn::Tanh(), dist::RowParallelLinear(out, mesh)}
                                    : nn::Sequential{std::move(in), nn::Tanh(), std::move(out)};
      optim::SGD optimizer(net.parameters(), {.lr = 0.1});
      optim::EMA ema(net, {.decay = 0.7});
      dist::Checkpoint checkpoint(folder / (has_checkpoint ? "shared" : "unused"), world);
      checkpoint.track("model", net);
      checkpoint.track("ema", ema);
      const bool resumed = checkpoint.restore();
      CHECK(resumed == (has_checkpoint && !is_split));
      for (int n = resumed ? 2 : 0; n < 4; ++n) {
        optimizer.zero_grad();
        (net(AveragedRun::batch(n)) - 1).square().mean().backward();
        optimizer.step();
        ema.update();
        if (n == 1 && has_checkpoint) checkpoint.save();
      }
      StateDict all = dist::gather_state_dict(ema.state_dict());
      const auto averaged = ema.swap_in();
      all.insert("prediction", net(AveragedRun::batch(0)).detach());
      return all;
    };
    const StateDict expected = outcome(false, false);
    CHECK(gap(outcome(true, true), expected) < 1e-12);
    CHECK(gap(outcome(false, true), expected) < 1e-12);
  });
}
