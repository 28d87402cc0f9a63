// A sample gets the same random numbers on any ranks and in any micro-batches.

#include <set>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using dist::ProcessGroup;

/// Sample i is [i].
data::DataLoader<1> numbered_loader(std::int64_t samples, std::int64_t global_batch_size,
                                    const ProcessGroup& world) {
  return data::DataLoader(
      data::TensorDataset(arange(samples, {.dtype = DType::Float64}).unsqueeze(1)),
      data::DistributedSampler(samples, world.size(), world.rank(), {.shuffle = false}),
      {.global_batch_size = global_batch_size, .device = world.device()});
}

/// A wrapped model that starts from `manual_seed(seed)`.
struct NoisyTrainer {
  explicit NoisyTrainer(ProcessGroup& world, std::uint64_t seed = 0)
      : net(make_net(world.device(), seed)), model(net, world) {}

  static nn::Linear make_net(Device device, std::uint64_t seed) {
    manual_seed(seed);
    return {1, 1, {.device = device, .dtype = DType::Float64}};
  }
  void backward(const Tensor& x) { model.backward(sin(model(x / 20)).mean(), x.size(0)); }

  nn::Linear net;
  dist::DistributedDataParallel<nn::Linear> model;
  optim::SGD optimizer{net.parameters(), {.lr = 0.1}};
};

/// A column with a number for each row of `noise`, which depends on every element and its place.
Tensor column_of(const Tensor& noise) {
  const Tensor rows = here(noise).to(DType::Float64);
  return (rows * (here(arange(rows.size(1))) + 1)).sum(1).unsqueeze(1);
}

/// Adds each kind of noise to `x`, whose shape is [rows, 1].
Tensor with_noise(const Tensor& x) {
  const std::int64_t rows = x.size(0);
  Tensor sum = x + randn(x.shape(), {x.dtype(), x.device()});
  sum = sum + here(rand({})).to(DType::Float64);
  sum = sum + column_of(randn({rows, 7}));
  sum = sum + column_of(randn({rows, 16}, {.dtype = DType::Float64}));
  sum = sum + column_of(rand({rows, 3}) < 0.5);
  sum = sum + column_of(randint(0, 5, {rows, 2}));
  const Tensor filled = here(zeros({rows, 5}));
  nn::init::normal_(filled);
  sum = sum + column_of(filled);
  const Tensor by_column = here(zeros({2, rows})).transpose(0, 1);
  nn::init::uniform_(by_column);
  return sum + column_of(by_column);
}

using NoisyLoop = std::function<void(NoisyTrainer&, ProcessGroup&, int parts)>;

/// Checks that `loop` ends with the weights and the generator that it has on one rank in one part.
void check_same_training(const NoisyLoop& loop, const std::vector<std::pair<int, int>>& splits) {
  Numbers alone;
  const auto train = [&](int ranks, int parts) {
    on_ranks(ranks, [&](ProcessGroup& world) {
      NoisyTrainer trainer(world);
      loop(trainer, world, parts);
      const Tensor end = cat({trainer.net.weight.detach().flatten(), trainer.net.bias.detach(),
                              here(rand({1}, {.dtype = DType::Float64}))});
      const Tensor of_last_rank = world.all_gather(end.unsqueeze(0))[-1];
      if (world.rank() != 0) return;
      if (alone.empty()) {
        alone = values(end);
      } else {
        CHECK_MESSAGE(gap(of_last_rank, alone) <= 1e-10, ranks, " ranks, ", parts, " parts");
      }
    });
  };
  train(1, 1);
  for (const auto& [ranks, parts] : splits) train(ranks, parts);
}

}  // namespace

TEST_CASE("noise: ranks with one seed draw the rows that one rank draws") {
  on_ranks(4, [](ProcessGroup& world) {
    NoisyTrainer trainer(world);
    const Tensor state = get_rng_state();
    const Tensor whole = randn({8, 1});
    const Tensor single = rand({});
    const Tensor fixed = rand({2}, {.per_sample = false});
    set_rng_state(state);
    for (const auto& [x] : numbered_loader(8, 8, world).epoch(0)) {
      CHECK(equal(randn(x.shape()), whole.slice(0, world.rank(), 8, 4)));
      CHECK(equal(rand({}), single));
      CHECK(equal(rand({2}, {.per_sample = false}), fixed));
      CHECK_ERROR(rand({3}, {.per_sample = true}), "does not start with the batch's 2 rows");
      trainer.backward(x);
    }
  });
}

TEST_CASE("noise: training does not depend on ranks, micro-batches or skipped empty batches") {
  for (const bool skips : {false, true}) {
    const auto loop = [skips](NoisyTrainer& trainer, ProcessGroup& world, int parts) {
      const auto loader = numbered_loader(11, 5, world);
      for (int epoch = 0; epoch < 2; ++epoch) {
        for (const auto& [x] : loader.epoch(epoch)) {
          trainer.optimizer.zero_grad();
          for (int i = 0; i < parts; ++i) {
            const data::MicroBatch part(x.size(0), i, parts);
            const auto guard = trainer.model.no_sync(!part.is_last());
            if (skips && part.rows() == 0) {
              trainer.model.backward({}, 0);
            } else {
              trainer.backward(with_noise(part.of(x)));
            }
          }
          trainer.optimizer.step();
        }
      }
    };
    check_same_training(loop, {{1, 3}, {2, 1}, {3, 2}});
  }
}

TEST_CASE("noise: a StepGraph, a BatchScope and evaluation get one rank's numbers too") {
  const auto loop = [](NoisyTrainer& trainer, ProcessGroup& world, int /*parts*/) {
    dist::StepGraph step(world, [&](const Tensor& x) {
      trainer.optimizer.zero_grad();
      trainer.backward(with_noise(x));
      trainer.optimizer.step();
    });
    const Tensor all = here(arange(5, {.dtype = DType::Float64}).unsqueeze(1));
    for (int i = 0; i < 6; ++i) {
      const data::BatchScope batch(5, world.size(), world.rank(), {.index = i});
      step(batch.of(all));
    }
    dist::Mean score;
    const NoGradGuard no_grad;
    for (const auto& [x] : numbered_loader(5, 3, world).epoch(0))
      score.add(with_noise(x).mean(), x.size(0));
    nn::init::constant_(trainer.net.bias, score.compute(world));
  };
  check_same_training(loop, {{2, 1}});
}

TEST_CASE("noise: a pipeline's stages draw what the layers draw on one rank") {
  struct AddNoise : nn::Layer {
    Tensor forward(const Tensor& x) override {
      return x + randn(x.shape(), {x.dtype(), x.device()});
    }
  };
  Numbers alone;
  for (const int ranks : {1, 4}) {
    on_ranks(ranks, [&](ProcessGroup& world) {
      const dist::DeviceMesh mesh(world, {.pipeline = std::min(ranks, 2)});
      manual_seed(0);
      nn::Sequential layers{nn::Linear(1, 3), AddNoise(), nn::Linear(3, 1), AddNoise()};
      layers.to(DType::Float64);
      layers.to(world.device());
      dist::Pipeline net(std::move(layers), mesh);
      dist::DistributedDataParallel model(net, mesh.data());
      const auto loss = [](const Tensor& output, const Tensor& y) { return mse_loss(output, y); };
      Numbers losses;
      for (const auto& [x] : numbered_loader(12, 6, mesh.data()).epoch(0)) {
        const Tensor own = net.forward_backward(model, x, x, loss, {.micro_batches = ranks});
        losses.push_back(mesh.data().sum(own.item()) / mesh.data().size());
      }
      if (world.rank() != 0) return;
      if (ranks == 1) alone = losses;
      if (ranks > 1) CHECK(gap(tensor(losses), alone) <= 1e-10);
    });
  }
}

TEST_CASE("noise: a fixed shape is not taken for the rows of a short batch") {
  const auto loop = [](NoisyTrainer& trainer, ProcessGroup& world, int /*parts*/) {
    for (const auto& [x] : numbered_loader(7, 4, world).epoch(0)) {
      const Tensor scale = here(rand({1}, {.dtype = DType::Float64}));
      trainer.backward(with_noise(x) * scale);
      trainer.optimizer.step();
    }
  };
  check_same_training(loop, {{2, 1}});
}

TEST_CASE("noise: micro-batches never share numbers that may belong to their rows") {
  const auto flattened = [](int index) {
    const data::MicroBatch part(4, index, 2);
    return rand({part.rows() * 3});
  };
  const Numbers all = values(cat({flattened(0), flattened(1)}));
  CHECK(std::set(all.begin(), all.end()).size() == 12);
}

TEST_CASE("noise: ranks with their own seeds keep their own numbers") {
  for (const bool after_wrapping : {false, true}) {
    on_ranks(2, [&](ProcessGroup& world) {
      NoisyTrainer trainer(world, after_wrapping ? 0 : world.rank());
      if (after_wrapping) manual_seed(world.rank());
      const Tensor state = get_rng_state();
      const Tensor own = rand({2, 2, 1});
      set_rng_state(state);
      for (int i = 0; const auto& [x] : numbered_loader(8, 4, world).epoch(0)) {
        CHECK(equal(rand(x.shape()), own[i++]));
        trainer.backward(x);
      }
    });
  }
}

TEST_CASE("noise: one seed that is given after wrapping is an error until it has been compared") {
  on_ranks(2, [](ProcessGroup& world) {
    NoisyTrainer trainer(world);
    manual_seed(3);
    const Tensor whole = rand({4, 1}).slice(0, world.rank(), 4, 2);
    for (const auto& [x] : numbered_loader(4, 4, world).epoch(0)) {
      manual_seed(3);
      rand(x.shape());
      CHECK_ERROR(trainer.backward(x), "call manual_seed before wrapping");
      manual_seed(3);
      CHECK(equal(rand(x.shape(), {.per_sample = true}), whole));
      trainer.backward(x);
      manual_seed(3);
      trainer.backward(x);
      CHECK(equal(rand(x.shape()), whole));
    }
  });
}

TEST_CASE("noise: a draw on one rank alone is an error only if it changes the samples' noise") {
  on_ranks(2, [](ProcessGroup& world) {
    NoisyTrainer trainer(world);
    for (const auto& [x] : numbered_loader(4, 4, world).epoch(0)) {
      if (world.rank() == 0) {
        const Tensor state = get_rng_state();
        manual_seed(9);
        rand({5});
        set_rng_state(state);
      }
      trainer.backward(with_noise(x));
      if (world.rank() == 0) rand({5});
      trainer.backward(x);
      CHECK_ERROR(trainer.backward(with_noise(x)), "have made different draws");
    }
  });
}

TEST_CASE("noise: after backward, a parameter's noise is alike on all ranks, whatever the rows") {
  const auto loop = [](NoisyTrainer& trainer, ProcessGroup& world, int /*parts*/) {
    for (const auto& [x] : numbered_loader(4, 2, world).epoch(0)) {
      trainer.optimizer.zero_grad();
      trainer.backward(x + randn(x.shape(), {x.dtype(), x.device()}));
      for (const Tensor& parameter : trainer.net.parameters())
        parameter.grad() += randn(parameter.shape(), {x.dtype(), x.device()});
      trainer.optimizer.step();
    }
  };
  check_same_training(loop, {{2, 1}});
}

TEST_CASE("noise: a resumed run draws what the unbroken one does, on other ranks too") {
  const TempFolder folder;
  const auto loop = [&](NoisyTrainer& trainer, ProcessGroup& world, int /*parts*/) {
    auto loader = numbered_loader(10, 5, world);
    dist::Checkpoint checkpoint(folder.path(), world);
    checkpoint.track("model", trainer.model);
    checkpoint.track("loader", loader);
    if (world.size() > 1) {
      manual_seed(8);
      CHECK(checkpoint.restore());
    } else {
      manual_seed(7);
    }
    for (const auto& [x] : loader.epoch(0)) {
      trainer.optimizer.zero_grad();
      trainer.backward(with_noise(x));
      trainer.optimizer.step();
      if (loader.position().samples == 5) checkpoint.save();
    }
  };
  check_same_training(loop, {{2, 1}});
}

TEST_CASE("two open loaders: the rows tell which batch dropout and noise belong to") {
  for (const std::int64_t second_size : {4, 6}) {
    const auto loop = [&](NoisyTrainer& trainer, ProcessGroup& world, int /*parts*/) {
      const auto second = numbered_loader(24, second_size, world).epoch(0).begin();
      const auto [extra] = *second;
      for (const auto& [x] : numbered_loader(8, 4, world).epoch(0)) {
        for (const Tensor& input : {x, extra})
          trainer.backward(with_noise(input) + column_of(dropout(input.expand({-1, 9}) + 1)));
        trainer.optimizer.step();
      }
    };
    check_same_training(loop, {{2, 1}});
  }
}

TEST_CASE("two open loaders: rows that could be either's are an error without a BatchScope") {
  on_ranks(2, [](ProcessGroup& world) {
    const NoisyTrainer trainer(world);
    const auto open = [&](std::int64_t rows) {
      auto batches = numbered_loader(rows, rows, world).epoch(0).begin();
      *batches;
      return batches;
    };
    const auto of_four = open(4);
    {
      const auto of_six = open(6);
      CHECK_ERROR(dropout(here(ones({6, 2}))), "say which with a data::BatchScope");
    }
    const auto of_three = open(3);
    if (world.rank() == 0) CHECK_ERROR(rand({2}), "global batch of 4 or another's of 3");
  });
}

TEST_CASE("initialisers fill a tensor in the order of its memory") {
  const Tensor a = here(zeros({2, 3}));
  manual_seed(0);
  nn::init::uniform_(a.transpose(0, 1));
  CHECK(gap(a[0], Numbers{0.49626, 0.76822, 0.08848}) <= 1e-5);

  // PyTorch draws the normal numbers of a view one by one, as it does for fewer than 16.
  const Tensor b = here(zeros({2, 3, 4}));
  manual_seed(0);
  nn::init::normal_(b.permute({1, 2, 0}));
  manual_seed(0);
  CHECK(equal(b[0], here(randn({3, 4}))));
  CHECK(equal(b[1], here(randn({3, 4}))));
}
