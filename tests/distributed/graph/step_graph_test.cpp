// On GPUs, these tests show that replaying a graph changes no result. On the CPU, a StepGraph only
// calls its step.

#include <functional>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

struct Trainer {
  explicit Trainer(const dist::ProcessGroup& group) : world(group) {}

  static nn::Sequential make_net() {
    manual_seed(5);
    nn::Sequential made{nn::Linear(4, 8), nn::ReLU(), nn::Dropout(0.2), nn::Linear(8, 3)};
    made.to(device());
    return made;
  }
  Tensor learn(const Tensor& x, const Tensor& y) {
    Tensor loss = cross_entropy(net(x), y);
    model.backward(loss, x.size(0));
    return loss;
  }
  Tensor whole_step(const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    Tensor loss = learn(x, y);
    optimizer.step();
    return loss;
  }

  dist::ProcessGroup world;
  nn::Sequential net = make_net();
  dist::DistributedDataParallel<nn::Sequential> model{net, world, {.bucket_cap_mb = 0}};
  optim::AdamW optimizer{net.parameters(), {.lr = 0.01}};
  optim::CosineAnnealingLR schedule{optimizer, 30};
  Tensor extra = zeros({}, {.device = device()});
  std::vector<Tensor> kept = {};
  int calls = 0;  ///< How often the step's code has run.
};

struct Case {
  std::function<Tensor(Trainer&, const Tensor&, const Tensor&)> step = &Trainer::whole_step;
  std::function<void(Trainer&, int calls)> between = [](Trainer&, int) {};
  int ranks = ranks_are_processes() ? std::min(2, job_size()) : 2;
};

struct Record {
  std::int64_t replays = 0;
  Text obstacle;
};

/// Trains with and without a graph, and checks that the results are equal. There are 3 epochs of 7
/// batches, and the last batch of each is short on some ranks only.
Record compare(const Case& given) {
  Record record{.replays = -1, .obstacle = {}};
  on_ranks(given.ranks, [&](dist::ProcessGroup& world) {
    const auto train = [&](bool enabled) {
      Trainer trainer(world);
      const Tensor features = randn({41, 4});
      const data::DataLoader loader(
          data::TensorDataset(features, features.slice(1, 0, 3).argmax(1)),
          data::DistributedSampler(41, world.size(), world.rank()),
          {.global_batch_size = 6, .device = device()});
      dist::StepGraph step(world,
                           [&](const Tensor& x, const Tensor& y) {
                             ++trainer.calls;
                             return given.step(trainer, x, y);
                           },
                           {enabled});
      std::vector<Tensor> losses;
      for (int epoch = 0; epoch < 3; ++epoch) {
        for (const auto& [x, y] : loader.epoch(epoch)) {
          losses.push_back(step(x, y));
          given.between(trainer, static_cast<int>(losses.size()));
          trainer.schedule.step();
        }
      }
      if (world.rank() == 0) record = {step.replays(), {step.obstacle()}};
      CHECK(trainer.calls == 21);
      StateDict all = trainer.net.state_dict();
      trainer.kept.push_back(trainer.extra);
      all.insert("losses", stack(losses));
      all.insert("kept", stack(trainer.kept));
      return all;
    };
    const StateDict expected = train(false);
    CHECK(gap(train(true), expected) == 0);
  });
  return record;
}

/// Returns true if `record` has a count of replays. Only rank 0 of a job with enough GPUs has one.
bool counted(const Record& record) { return !device().is_cpu() && record.replays >= 0; }

void check_replayed(const Case& given, std::int64_t at_least) {
  const Record record = compare(given);
  if (counted(record)) CHECK(record.replays >= at_least);
}

using Extra = std::function<void(Trainer&, const Tensor& loss)>;

Case step_and(const Extra& also) {
  return {.step = [also](Trainer& t, const Tensor& x, const Tensor& y) {
    Tensor loss = t.whole_step(x, y);
    also(t, loss.detach());
    return loss;
  }};
}

void check_not_replayed(const Case& given, const std::string& reason, std::int64_t captures = 0) {
  const Record record = compare(given);
  if (!counted(record)) return;
  CHECK(record.replays <= captures);
  CHECK(record.obstacle == has(reason));
}

/// Returns a step whose loss is multiplied by a number that the host computes.
Case weighted_by(const std::function<double(const Trainer&)>& weight) {
  return {.step = [weight](Trainer& t, const Tensor& x, const Tensor& y) {
    t.optimizer.zero_grad();
    Tensor loss = cross_entropy(t.net(x), y) * weight(t);
    t.model.backward(loss, x.size(0));
    t.optimizer.step();
    return loss;
  }};
}

}  // namespace

TEST_CASE("replays keep the schedule, Adam's counts, dropout and a short batch right") {
  // Of the 21 calls, 3 come before the capture and 3 have short batches.
  for (const int ranks : {1, 2, 3}) check_replayed({.ranks = ranks}, 15);
}

TEST_CASE("a graph of backward alone leaves its gradients for a step outside") {
  check_replayed({.step = &Trainer::learn,
                  .between =
                      [](Trainer& t, int) {
                        t.optimizer.step();
                        t.optimizer.zero_grad();
                      }},
                 15);
}

TEST_CASE("a change between calls is not missed by a replay") {
  const std::vector<std::function<void(Trainer&)>> changes{
      [](Trainer& t) { t.net.eval(); },
      [](Trainer& t) { t.net[0].requires_grad_(false); },
      [](Trainer& t) {
        t.optimizer.load_state_dict(optim::AdamW(t.net.parameters()).state_dict());
      },
      [](Trainer& t) {
        t.net.parameters()[0].register_hook([](const Tensor& g) { return g * 0; });
      },
      [](Trainer& t) { t.extra = t.extra + 1; },
      [](Trainer& t) { t.extra += t.world.rank(); }};
  for (const auto& change : changes) {
    check_replayed({.step = [](Trainer& t, const Tensor& x,
                               const Tensor& y) { return t.whole_step(x + t.extra, y); },
                    .between =
                        [&](Trainer& t, int calls) {
                          if (calls == 8) change(t);
                        }},
                   9);
  }
}

TEST_CASE("a change just before the capture puts it off") {
  check_replayed(
      {.between =
           [](Trainer& t, int calls) {
             if (calls == 3)
               t.optimizer.load_state_dict(optim::AdamW(t.net.parameters()).state_dict());
           }},
      10);
}

TEST_CASE("accumulation, autocast and clipping are captured") {
  check_replayed({.step =
                      [](Trainer& t, const Tensor& x, const Tensor& y) {
                        const AutocastGuard mixed;
                        t.optimizer.zero_grad();
                        for (const int part : {0, 1}) {
                          const auto guard = t.model.no_sync(part == 0);
                          t.learn(x.slice(0, part, 9, 2), y.slice(0, part, 9, 2));
                        }
                        Tensor norm = optim::clip_grad_norm_(t.net.parameters(), 0.1);
                        t.optimizer.step();
                        return norm;
                      }},
                 15);
}

TEST_CASE("a step that no graph can stand in for runs as it is, and says why") {
  check_not_replayed(step_and([](Trainer& t, const Tensor& loss) { t.extra += loss.item(); }),
                     "reads a tensor's values");
  check_not_replayed(step_and([](Trainer& t, const Tensor&) { t.extra += here(rand({})); }),
                     "copies values from the CPU");
  const std::string changing = "other numbers or tensors";
  check_not_replayed(step_and([](Trainer& t, const Tensor&) { t.extra += rand({}).item(); }),
                     changing);
  // The launch that follows a capture overwrites nothing, and counts as a replay.
  check_not_replayed(step_and([](Trainer& t, const Tensor& loss) { t.kept.push_back(loss * 2); }),
                     "keeps a tensor", 2);
  // This step may be captured at times, depending on where the allocator puts each new total.
  compare(step_and([](Trainer& t, const Tensor& loss) { t.extra = t.extra + loss; }));
}

TEST_CASE("host work inside a step happens at every replay") {
  check_replayed(step_and([](Trainer& t, const Tensor&) { t.schedule.step(); }), 15);
  check_replayed(step_and([](Trainer& t, const Tensor&) { t.world.barrier(); }), 15);
  check_replayed(step_and([](Trainer& t, const Tensor& loss) { t.extra = loss * 2; }), 15);
  check_replayed({.step =
                      [](Trainer& t, const Tensor& x, const Tensor& y) {
                        t.kept.push_back(x.view({-1})[0]);
                        return t.whole_step(x, y);
                      }},
                 15);
}

TEST_CASE("a step may empty the allocator's cache while its kernels are deferred") {
  compare(step_and([](Trainer& t, const Tensor& loss) {
    t.extra += loss * 2;
    if (t.calls == 8) empty_cache(loss.device());
  }));
}

TEST_CASE("a replay never runs on with a stale number") {
  check_not_replayed(weighted_by([](const Trainer& t) { return 1.0 / t.calls; }), "other numbers");
  // A step with a warm-up is replayed once the warm-up has ended.
  check_replayed(weighted_by([](const Trainer& t) { return std::min(t.calls, 5) / 5.0; }), 12);
  check_replayed(weighted_by([](const Trainer& t) { return t.calls == 11 ? 0.5 : 1; }), 14);
  check_replayed(
      weighted_by([](const Trainer& t) { return t.calls > 9 && t.world.rank() == 0 ? 0.5 : 1; }),
      14);
}

TEST_CASE("a replay never runs on with a stale branch") {
  check_replayed(step_and([](Trainer& t, const Tensor& loss) {
                   if (t.calls % 5 == 0) t.extra += loss;
                 }),
                 11);
  check_replayed(
      {.step = [](Trainer& t, const Tensor& x,
                  const Tensor& y) { return t.whole_step(t.calls < 10 ? sin(x) : cos(x), y); }},
      14);
  check_replayed({.step =
                      [](Trainer& t, const Tensor& x, const Tensor& y) {
                        if (t.calls == 10) x *= 2;
                        return t.whole_step(x, y);
                      }},
                 14);
}

TEST_CASE("a step may read from its GPU now and then, also on one rank alone") {
  const auto log = [](Trainer& t, const Tensor& value) {
    if (t.calls % 6 == 0 && t.world.rank() == 0) t.kept.push_back(here(full({}, value.item())));
  };
  check_replayed(step_and(log), 12);
  check_replayed({.step =
                      [log](Trainer& t, const Tensor& x, const Tensor& y) {
                        log(t, (x * 2).sum());
                        return t.whole_step(x, y);
                      }},
                 12);
}

TEST_CASE("what a step did before it threw has happened") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    const Tensor total = here(zeros({}));
    int calls = 0;
    dist::StepGraph step(world, [&](const Tensor& x) {
      total += x.sum();
      if (++calls == 6) throw std::runtime_error("the sixth call");
    });
    // The inputs are views at changing offsets, with gaps between their elements.
    const Tensor table = here(arange(32).to(DType::Float32)).view({8, 4});
    for (int i = 0; i < 8; ++i) {
      const Text error = error_of<std::runtime_error>([&] { step(table[i].slice(0, 0, 4, 2)); });
      CHECK((error == "the sixth call") == (i == 5));
    }
    CHECK(total.item() == 240);
    if (!device().is_cpu()) CHECK(step.replays() == 4);
  });
}

TEST_CASE("a count on the device is not read, so its step is captured") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::Linear net(here(zeros({1, 1})));
    dist::DistributedDataParallel model(net, world);
    dist::StepGraph step(world, [&](const Tensor& x) {
      net.zero_grad();
      const Tensor count = (x != 0).sum();
      model.backward(model(x).sum() / count, count);
      return net.weight.grad();
    });
    for (int call = 0; call < 6; ++call) {
      const Tensor own =
          world.rank() == 0 ? tensor({1.0F, 2.0F, 3.0F}) : tensor({10.0F, 0.0F, 0.0F}) * (call % 2);
      CHECK(step(here(own).view({3, 1})).item() == doctest::Approx(call % 2 == 0 ? 2 : 4));
    }
    if (!device().is_cpu()) CHECK(step.replays() >= 3);
  });
}
