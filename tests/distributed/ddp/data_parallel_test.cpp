#include "support/support.hpp"

using namespace lockstep;
using namespace test;

using dist::ProcessGroup;
using doctest::Approx;

namespace {

/// The loss of a sample x is w * x, so its gradient is x.
struct Line : nn::Module {
  Tensor w = add_parameter("w", zeros({}, {DType::Float64, device()}));
  Tensor other = add_parameter("other", zeros({}, {DType::Float64, device()}));
  Tensor seen = add_buffer("seen", here(zeros({})));

  Tensor forward(const Numbers& samples) const { return (w * here(tensor(samples))).mean(); }
  using Module::add_parameter;
};

struct Replica {
  Replica(ProcessGroup& world, double bucket_cap_mb)
      : world(world), model(net, world, {.bucket_cap_mb = bucket_cap_mb}) {}

  /// This rank's choice of the two.
  template <class T = Numbers>
  T pick(const T& on_rank_0, const T& on_rank_1) const {
    return world.rank() == 0 ? on_rank_0 : on_rank_1;
  }
  void backward(const Numbers& samples) { model.backward(model(samples), samples.size()); }
  void accumulate(const Numbers& samples) {
    const auto guard = model.no_sync();
    backward(samples);
  }
  double grad() const { return net.w.grad().item(); }

  ProcessGroup& world;
  Line net;
  dist::DistributedDataParallel<Line> model;
  optim::SGD optimizer{net.parameters(), {.lr = 0.1}};
};

/// Once with all gradients in one bucket, and once with a bucket for each.
void on_two_ranks(const std::function<void(Replica&)>& body) {
  for (const double bucket_cap_mb : {25.0, 0.0}) {
    on_ranks(2, [&](ProcessGroup& world) {
      Replica replica(world, bucket_cap_mb);
      body(replica);
    });
  }
}

data::DataLoader<1> loader_for(const ProcessGroup& world, std::uint64_t seed = 0) {
  return data::DataLoader(data::TensorDataset(arange(8.0)),
                          data::DistributedSampler(8, world.size(), world.rank(), {.seed = seed}));
}

}  // namespace

TEST_CASE("counts weigh the ranks; plain backward weighs them alike") {
  on_two_ranks([](Replica& r) {
    const Numbers samples = r.pick({1, 2, 3}, {10});
    r.backward(samples);
    CHECK(r.grad() == Approx(4));
    r.optimizer.zero_grad();
    r.model.backward(r.model(samples), here(full({}, samples.size())));
    CHECK(r.grad() == Approx(4));
    r.optimizer.zero_grad();
    r.model(samples).backward();
    CHECK(r.grad() == Approx(6));
  });
}

TEST_CASE("a rank that has run out of batches takes part with nothing") {
  on_two_ranks([](Replica& r) {
    const Numbers batches = r.pick({1, 4}, {3});
    for (std::size_t i = 0; r.world.any(i < batches.size()); ++i) {
      r.optimizer.zero_grad();
      if (i < batches.size()) {
        r.backward({batches[i]});
      } else {
        r.model.backward({}, 0);
      }
      r.optimizer.step();
    }
    CHECK(r.net.w.item() == Approx(-0.6));
  });
}

TEST_CASE("the NaN loss of an empty batch reaches no gradient") {
  on_two_ranks([](Replica& r) {
    const Numbers samples = r.pick({}, {2, 4});
    r.model.backward(r.model(samples) * (r.net.other + 1), samples.size());
    CHECK(r.grad() == Approx(3));
    CHECK(r.net.other.grad().item() == 0);
  });
}

TEST_CASE("when all ranks are empty, gradients stay as they were") {
  on_two_ranks([](Replica& r) {
    r.backward({});
    CHECK_FALSE(r.net.w.grad().defined());
    r.backward({5});
    r.backward({});
    CHECK(r.grad() == 5);
  });
}

TEST_CASE("counts add up across no_sync, also in a short last window") {
  on_two_ranks([](Replica& r) {
    r.accumulate(r.pick({1, 2, 3}, {}));
    if (r.world.rank() == 0) r.accumulate({4});  // An exchange here would have no partner.
    r.backward(r.pick({}, {10}));
    CHECK(r.grad() == Approx(4));
    r.optimizer.zero_grad();
    r.accumulate({5});
    r.backward({6});
    CHECK(r.grad() == Approx(5.5));
  });
}

TEST_CASE("plain backward under no_sync adds up as in PyTorch") {
  on_two_ranks([](Replica& r) {
    std::optional<dist::NoSyncGuard> moved;
    moved = r.model.no_sync();
    r.model(r.pick({1}, {3})).backward();
    CHECK(r.grad() == r.pick(1, 3));
    moved.reset();
    r.model(r.pick({10}, {30})).backward();
    CHECK(r.grad() == 22);
  });
}

TEST_CASE("without zero_grad, the means of successive passes add up") {
  on_two_ranks([](Replica& r) {
    r.backward(r.pick({1, 2, 3}, {10}));
    r.accumulate(r.pick({}, {1}));
    r.backward(r.pick({}, {2, 3}));
    CHECK(r.grad() == Approx(4 + 2));
    r.net.w.grad().zero_();
    r.backward({7});
    CHECK(r.grad() == Approx(7));
  });
}

TEST_CASE("zero_grad abandons an unfinished accumulation, count and all") {
  on_two_ranks([](Replica& r) {
    r.backward({50});
    r.accumulate(r.pick({100, 100}, {}));
    r.optimizer.zero_grad();
    r.backward(r.pick({1}, {3}));
    CHECK(r.grad() == Approx(2));
  });
}

TEST_CASE("parameters that only some ranks use, or none, need no flag") {
  on_two_ranks([](Replica& r) {
    r.pick(r.net.w * 4, r.net.other * 2).backward();
    CHECK(r.grad() == 2);
    CHECK(r.net.other.grad().item() == 1);
    r.optimizer.zero_grad();
    r.backward({1});
    CHECK_FALSE(r.net.other.grad().defined());
  });
}

TEST_CASE("ranks may finish their gradients in different orders") {
  on_two_ranks([](Replica& r) {
    const Tensor first = r.net.w * 2;
    const Tensor second = r.net.other * 10;
    r.pick(first + second, second + first).backward();
    CHECK(r.grad() == 2);
    CHECK(r.net.other.grad().item() == 10);
  });
}

TEST_CASE("freezing, unfreezing and converting after wrapping stay in step") {
  on_two_ranks([](Replica& r) {
    r.net.w.requires_grad_(false);
    (r.net.other + r.model(Numbers{1})).backward();
    CHECK_FALSE(r.net.w.grad().defined());
    r.net.w.requires_grad_();
    r.net.forward(r.pick({1}, {3})).backward();  // Not through the wrapper, either.
    r.optimizer.step();
    CHECK(r.net.w.item() == Approx(-0.2));
    r.net.to(DType::Float32);
    r.backward(r.pick({3}, {5}));
    CHECK(r.grad() == Approx(2 + 4));
  });
}

TEST_CASE("tied weights get both contributions, once") {
  on_ranks(2, [](ProcessGroup& world) {
    nn::Sequential net;
    const Tensor weight = net.append(nn::Linear(here(full({1, 1}, 2.0)))).weight;
    net.append(nn::Linear(weight));
    const dist::DistributedDataParallel model(net, world);
    model(here(full({1}, world.rank() * 2.0))).backward();
    optim::SGD(model.parameters(), {.lr = 0.1}).step();
    CHECK(weight.item() == Approx(1.6));
    CHECK(model.state_dict().contains("1.weight"));
  });
}

TEST_CASE("a bucket travels while backward is still running") {
  on_ranks(2, [&](ProcessGroup& world) {
    Replica r(world, 0);
    double seen = 0;
    const Tensor early = r.net.w * 1;
    // Collectives finish in order, so after this one a bucket that has started is done.
    early.register_hook([&](const Tensor& /*gradient*/) {
      world.all_reduce(here(ones({1})));
      seen = r.net.other.grad().item();
    });
    (early + r.net.other * r.pick(1, 2)).backward();
    CHECK(seen == 1 + 2);  // The sum, not yet divided.
    CHECK(r.net.other.grad().item() == 1.5);
  });
}

TEST_CASE("buffers follow rank 0, and evaluating on one rank makes no collective") {
  on_two_ranks([](Replica& r) {
    r.net.seen += r.pick(1, 5);
    r.backward({1});
    CHECK(r.net.seen.item() == 1);
    if (r.world.rank() == 0) {
      const NoGradGuard no_grad;
      for (int i = 0; i < 3; ++i) r.model(Numbers{1});
    }
    r.world.barrier();

    // A buffer that nobody changed is left alone, so a graph that saved it stays valid.
    const Tensor pending = r.net.w * r.net.seen;
    r.backward({1});
    pending.backward();
    CHECK(r.grad() == Approx(3));
  });
}

TEST_CASE("a skipped batch, or another seed or epoch, is an error on every rank") {
  on_two_ranks([](Replica& r) {
    const auto first_step = [&](std::uint64_t seed, int epoch, int batch) {
      for (const auto& [x] : loader_for(r.world, seed).epoch(epoch, batch))
        return r.backward(values(x));
    };
    const int rank = r.world.rank();
    CHECK_ERROR(first_step(0, 0, rank), "rank 1: batch 1 of epoch 0");
    CHECK_ERROR(first_step(0, rank, 0), "rank 1: batch 0 of epoch 1");
    CHECK_ERROR(first_step(rank, 0, 0), "seed 1)");
    const data::DataLoader of_own_size(data::TensorDataset(arange(8 + rank)),
                                       data::DistributedSampler(8 + rank, 2, rank));
    CHECK_ERROR(r.backward(values((*of_own_size.epoch(0).begin())[0])),
                "rank 1: batch 0 of epoch 0 (9 samples");
    CHECK_FALSE(r.net.w.grad().defined());
    r.backward(r.pick({1}, {3}));
    CHECK(r.grad() == 2);
  });
}

TEST_CASE("a second loader on one rank raises no false alarm") {
  on_two_ranks([](Replica& r) {
    auto kept_open = loader_for(r.world, 9).epoch(5).begin();
    for (const auto& [x] : loader_for(r.world).epoch(0)) {
      if (r.world.rank() == 0) {
        for (const auto& [held_out] : loader_for(r.world, 7).epoch(3)) r.model(values(held_out));
        r.model(values((*kept_open)[0]));
      }
      r.backward(values(x));
    }
    CHECK(r.grad() == Approx(28.0 / 2));
  });
}

TEST_CASE("ranks that freeze different parameters are told so") {
  on_two_ranks([](Replica& r) {
    r.pick(r.net.w, r.net.other).requires_grad_(false);
    CHECK_ERROR((r.net.w + r.net.other).backward(), "all must freeze the same parameters");
  });
}

TEST_CASE("two models of one size are never mixed up") {
  on_two_ranks([](Replica& r) {
    Replica second(r.world, 25);
    CHECK_ERROR((r.world.rank() == 0 ? r : second).backward({1}),
                "and run the same backward passes");
    (r.model(r.pick({1}, {3})) + second.model(Numbers{7})).backward();
    CHECK(Numbers{r.grad(), second.grad()} == Numbers{2, 7});
  });
}

TEST_CASE("training goes on after an exception inside backward") {
  on_two_ranks([](Replica& r) {
    const Tensor early = r.net.w * 1;
    early.register_hook([](const Tensor& /*gradient*/) { throw Error("from a hook"); });
    CHECK_ERROR((early + r.net.other).backward(), "from a hook");
    r.backward(r.pick({1}, {3}));
    CHECK(r.grad() == 2);
    CHECK_FALSE(r.net.other.grad().defined());
  });
}

TEST_CASE("misuse is refused") {
  on_two_ranks([](Replica& r) {
    CHECK_ERROR(r.model.backward({}, 2), "there is no loss for a count of 2");
    CHECK_ERROR(r.model.backward(r.model(Numbers{1}), -1), "the count is -1");
    CHECK_ERROR(r.model.backward(r.net.w * here(ones({2})), 2), "it must be one element");
    CHECK_ERROR(r.net.add_parameter("late", ones({1})), "finish the model before wrapping it");
    CHECK_ERROR(dist::DistributedDataParallel(r.net, r.world), "'w' already belongs to another");
    r.accumulate({1});
    CHECK_ERROR(r.model(Numbers{1}).backward(), "were mixed in one accumulation");
    CHECK_ERROR(r.world.rank() == 0 ? r.backward({1}) : r.model(Numbers{1}).backward(),
                "were mixed among the ranks");

    nn::Linear differing(2, 3 + r.world.rank());
    CHECK_ERROR(dist::DistributedDataParallel(differing, r.world),
                "rank 0 has 'weight', float32 [3, 2], where rank 1 has 'weight', float32 [4, 2]");
  });
}

TEST_CASE("a module is its own again once the wrapper is gone") {
  on_ranks(2, [](ProcessGroup& world) {
    Line net;
    {
      const dist::DistributedDataParallel model(net, world);
    }
    net.forward({1.0 + world.rank()}).backward();
    CHECK(net.w.grad().item() == 1 + world.rank());
  });
}

TEST_CASE("the count holds for every wrapper that the loss depends on") {
  on_two_ranks([](Replica& r) {
    Replica head(r.world, 25);
    for (const Numbers& samples : {r.pick({1, 2, 3}, {10}), r.pick({}, {3, 5})}) {
      head.model.backward(r.model(samples) + head.model(samples), samples.size());
      CHECK(r.grad() == Approx(4));
      CHECK(head.grad() == Approx(4));
      r.optimizer.zero_grad();
      head.optimizer.zero_grad();
    }
  });
}

TEST_CASE("clearing one gradient part-way through an accumulation leaves the others right") {
  on_two_ranks([](Replica& r) {
    {
      const auto guard = r.model.no_sync();
      r.model.backward(r.net.w * r.pick(1, 3) + r.net.other * 100, 8);
    }
    r.net.other.set_grad({});
    r.model.backward(r.net.w * r.pick(5, 7) + r.net.other * 9, 8);
    CHECK(r.grad() == 4);
    CHECK(r.net.other.grad().item() == 9);
  });
}

TEST_CASE("a step on gradients that were never exchanged is refused, and loses nothing") {
  on_two_ranks([](Replica& r) {
    r.accumulate(r.pick({1, 3}, {}));
    CHECK_ERROR(r.optimizer.step(), "must be outside no_sync");
    r.model.backward({}, 0);
    r.optimizer.step();
    CHECK(r.net.w.item() == Approx(-0.2));
  });
}

TEST_CASE("ranks whose samplers take the same share are told so") {
  on_two_ranks([](Replica& r) {
    const data::DataLoader loader(data::TensorDataset(arange(8.0)),
                                  data::DistributedSampler(8, 2, 0));
    for (const auto& [x] : loader.epoch(0, 3)) {
      const Numbers samples = values(x);
      CHECK_ERROR(r.backward(samples), "their samplers were all given rank 0");
    }
  });
}
