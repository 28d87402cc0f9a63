// On the CPU a StepGraph only calls its step. On GPUs, these show that replays change nothing.

#include <functional>

#include "support/support.hpp"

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
};

struct Case {
  std::function<Tensor(Trainer&, const Tensor&, const Tensor&)> step = &Trainer::whole_step;
  std::function<void(Trainer&, int calls)> between = [](Trainer&, int) {};
  int ranks = 2;
};

struct Record {
  std::int64_t replays = 0;
  Text obstacle;
};

/// 3 epochs of 7 batches, the last short on some ranks only. All must be as without the graph.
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
      dist::StepGraph step(
          world, [&](const Tensor& x, const Tensor& y) { return given.step(trainer, x, y); },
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

/// Only rank 0 of a job on enough GPUs has anything to count.
bool counted(const Record& record) { return !device().is_cpu() && record.replays >= 0; }

void check_replayed(const Case& given, std::int64_t at_least) {
  const Record record = compare(given);
  if (counted(record)) CHECK(record.replays >= at_least);
}

void check_never_captured(const std::function<void(Trainer&, const Tensor&)>& also,
                          const std::string& reason) {
  const Record record = compare({.step =
                                     [&](Trainer& t, const Tensor& x, const Tensor& y) {
                                       Tensor loss = t.whole_step(x, y);
                                       also(t, loss.detach());
                                       return loss;
                                     },
                                 .ranks = 1});
  if (!counted(record)) return;
  CHECK(record.replays == 0);
  CHECK(record.obstacle == has(reason));
}

}  // namespace

TEST_CASE("replays keep the schedule, Adam's counts, dropout and a short batch right") {
  // 3 calls come before the capture, and 3 batches are short.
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

TEST_CASE("a step that a replay would get wrong is never captured, and says why") {
  check_never_captured([](Trainer& t, const Tensor& loss) { t.extra += loss.item(); },
                       "reads a tensor's values");
  check_never_captured([](Trainer& t, const Tensor&) { t.extra += rand({}).item(); },
                       "reads a tensor's values");
  check_never_captured([](Trainer& t, const Tensor&) { t.extra += here(rand({})); },
                       "copies values from the CPU");
  check_never_captured([](Trainer& t, const Tensor& loss) { t.kept.push_back(loss * 2); },
                       "keeps a tensor");
  check_never_captured([](Trainer& t, const Tensor& loss) { t.extra = t.extra + loss; },
                       "keeps a tensor");
  check_never_captured([](Trainer& t, const Tensor&) { t.schedule.step(); }, "the learning rate");
  check_never_captured([](Trainer& t, const Tensor&) { t.world.barrier(); },
                       "collective on the CPU");
  check_never_captured([](Trainer&, const Tensor& loss) { dist::Mean().add(loss); },
                       "adds to a Mean");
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
