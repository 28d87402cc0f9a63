// Resumes runs that have parts of their own: optimizers, schedules, seeds and loops.

#include <set>

#include "distributed/checkpoint/toy_run.hpp"

using namespace lockstep;
using namespace test;
using dist::Checkpoint;
using dist::ProcessGroup;

namespace {

constexpr optim::SGDOptions kMomentum{.lr = 0.1, .momentum = 0.9};

/// SGD with momentum in a member, and without a `state_dict`. With a momentum of 0, the member has
/// no effect.
struct OwnMomentum : optim::Optimizer {
  OwnMomentum(const std::vector<Tensor>& weights, const optim::SGDOptions& options)
      : Optimizer(weights, options.lr), momentum(options.momentum) {
    for (const Tensor& weight : parameters()) velocities.push_back(zeros_like(weight));
  }
  void step() override {
    const NoGradGuard no_grad;
    for (std::size_t i = 0; i < velocities.size(); ++i) {
      const Tensor& weight = parameters()[i];
      if (!weight.grad().defined()) continue;
      velocities[i].copy_(velocities[i] * momentum + weight.grad());
      weight.copy_(weight - lr() * velocities[i]);
    }
  }

  double momentum;
  std::vector<Tensor> velocities;
};

/// Saves its velocities under keys of its own, and nothing of the base class.
struct SavedMomentum : OwnMomentum {
  using OwnMomentum::OwnMomentum;
  StateDict state_dict() const override { return {{"v0", velocities[0]}, {"v1", velocities[1]}}; }
  void load_state_dict(const StateDict& state) override {
    velocities = {state.at("v0").clone(), state.at("v1").clone()};
  }
};

/// Restores, steps and saves, and returns the weights.
Tensor resume_for_a_step(const TwoWeights& net, Checkpoint& checkpoint, auto& optimizer) {
  checkpoint.track("optimizer", optimizer);
  checkpoint.restore();
  step_on_one(net, optimizer);
  checkpoint.save();
  return cat({net.a, net.b}).detach();
}

}  // namespace

TEST_CASE("a checkpoint extends a finished schedule, whatever the tracked names are") {
  for (const char* name : {"a", "z"}) {
    const TempFolder folder;
    for (const int total : {10, 20}) {
      run_leg(folder, [&](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
        optim::SGD optimizer(net.parameters(), {.lr = 0.1});
        optim::CosineAnnealingLR schedule(optimizer, total);
        checkpoint.track("optimizer", optimizer);
        checkpoint.track(name, schedule);
        if (checkpoint.restore()) CHECK(std::abs(optimizer.lr() - 0.05) <= 1e-15);
        for (int step = 0; step < 10; ++step) schedule.step();
        checkpoint.save();
      });
    }
  }
}

TEST_CASE("each parameter gets its own momentum back, in any order") {
  const TempFolder folder;
  run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    optim::SGD optimizer({net.a, net.b}, kMomentum);
    resume_for_a_step(net, checkpoint, optimizer);
  });
  run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    optim::SGD optimizer({net.a}, kMomentum);
    optimizer.add_param_group({net.b}, {});
    CHECK_ERROR(resume_for_a_step(net, checkpoint, optimizer), "'model/b' in group 0");
  });
  run_leg(
      folder,
      [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup& world) {
        const dist::DistributedDataParallel model(net, world, {.sharded = true});
        dist::ShardedOptimizer<optim::SGD> optimizer({net.b, net.a}, kMomentum);
        CHECK(gap(resume_for_a_step(net, checkpoint, optimizer), Numbers{-0.29, 0.29}) <= 1e-15);
      },
      2);
}

TEST_CASE("an optimizer with keys of its own resumes with its rate, but only in the same order") {
  const TempFolder folder;
  run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    SavedMomentum optimizer({net.a, net.b}, {.lr = 5, .momentum = 0.9});
    optimizer.set_lr(0.1);
    resume_for_a_step(net, checkpoint, optimizer);
  });
  run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    SavedMomentum optimizer({net.b, net.a}, kMomentum);
    CHECK_ERROR(resume_for_a_step(net, checkpoint, optimizer), "in another order");
  });
  run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    SavedMomentum optimizer({net.a, net.b}, {.lr = 5, .momentum = 0.9});
    CHECK(gap(resume_for_a_step(net, checkpoint, optimizer), Numbers{-0.29, 0.29}) <= 1e-15);
  });
}

TEST_CASE("an optimizer whose state_dict lacks its state is refused, also at a rate of 0") {
  for (const double lr : {0.1, 0.0}) {
    run_leg({}, [lr](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
      OwnMomentum optimizer(net.parameters(), {.lr = lr, .momentum = 0.9});
      CHECK_ERROR(resume_for_a_step(net, checkpoint, optimizer), "override state_dict");
      CHECK(net.a.item() == -lr);
    });
  }
}

TEST_CASE("an optimizer that counts its steps is refused, though its state_dict has the rest") {
  struct Counting : SavedMomentum {
    using SavedMomentum::SavedMomentum;
    void step() override {
      if (++steps > 100) momentum = 0;
      SavedMomentum::step();
    }
    int steps = 0;
  };
  run_leg({}, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    Counting optimizer(net.parameters(), kMomentum);
    CHECK_ERROR(resume_for_a_step(net, checkpoint, optimizer), "override state_dict");
  });
}

TEST_CASE("an optimizer resumes if its members are constant, or are tracked by themselves") {
  for (const double momentum : {0.0, 0.9}) {
    const TempFolder folder;
    for (const double right : {-0.1, -0.2 - momentum / 10}) {
      run_leg(folder, [&](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
        OwnMomentum optimizer({net.a}, {.lr = 0.1, .momentum = momentum});
        if (momentum > 0) checkpoint.track("velocity", optimizer.velocities[0]);
        CHECK(gap(resume_for_a_step(net, checkpoint, optimizer), Numbers{right, 0}) <= 1e-15);
        CHECK(net.a.grad().item() == 1);
        CHECK(optimizer.lr() == 0.1);
      });
    }
  }
}

TEST_CASE("an optimizer of the user's needs a ShardedOptimizer for sharded gradients") {
  const auto body = [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup& world) {
    const dist::DistributedDataParallel model(net, world, {.sharded = true});
    OwnMomentum plain(net.parameters(), kMomentum);
    CHECK_ERROR(step_on_one(net, plain), "ShardedOptimizer");
    CHECK_ERROR(plain.zero_grad(), "ShardedOptimizer");
    dist::ShardedOptimizer<OwnMomentum, optim::SGDOptions> sharded(net.parameters(), {.lr = 0.1});
    CHECK(values(resume_for_a_step(net, checkpoint, sharded)) == Numbers{-0.1, 0.1});
  };
  run_leg({}, body, 2);
}

TEST_CASE("a save in the middle of an accumulation is refused") {
  const auto body = [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup& world) {
    dist::DistributedDataParallel model(net, world);
    {
      const auto guard = model.no_sync();
      model(ones({1})).backward();
    }
    CHECK_ERROR(checkpoint.save(), "'model/a' is in the middle of an accumulation");
    model(ones({1})).backward();
    checkpoint.save();
  };
  run_leg({}, body, 2);
}

TEST_CASE("an untracked optimizer with state is refused, if the run is one that resumes") {
  const TempFolder folder;
  run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    optim::SGD optimizer(net.parameters(), kMomentum);
    step_on_one(net, optimizer);
    checkpoint.save();  // So far, this may be a store for the best weights.
    checkpoint.restore();
    step_on_one(net, optimizer);
    CHECK_ERROR(checkpoint.save(), "the optimizer has state");
  });
  run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    optim::SGD optimizer(net.parameters(), kMomentum);
    checkpoint.restore();
    CHECK_ERROR(step_on_one(net, optimizer), "saved without the optimizer's state");
    optim::SGD afresh(net.parameters(), kMomentum);
    step_on_one(net, afresh);
    CHECK(net.a.item() == -0.2);
  });
}

TEST_CASE("an optimizer of the user's must be tracked only if it has state") {
  for (const double momentum : {0.0, 0.9}) {
    run_leg({}, [momentum](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
      SavedMomentum optimizer(net.parameters(), {.lr = 0.1, .momentum = momentum});
      checkpoint.restore();
      step_on_one(net, optimizer);
      CHECK(error_of([&] { checkpoint.save(); }) ==
            has(momentum > 0 ? "an optimizer that is not tracked" : "nothing was thrown"));
      CHECK(net.a.item() == -0.1);
    });
  }
}

TEST_CASE("SGD without momentum needs no tracking, until a plateau cuts its rate") {
  const TempFolder folder;
  for (const double right : {-0.1, -0.2}) {
    run_leg(folder, [right](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
      optim::SGD optimizer(net.parameters(), {.lr = 0.1});
      checkpoint.restore();
      step_on_one(net, optimizer);
      checkpoint.save();
      CHECK(net.a.item() == right);

      optim::ReduceLROnPlateau plateau(optimizer, {.patience = 0});
      plateau.step(1);
      CHECK_ERROR(checkpoint.save(), "the ReduceLROnPlateau has state");
      checkpoint.track("plateau", plateau);
      plateau.step(1);
      CHECK_ERROR(checkpoint.save(), "the optimizer has state");
    });
  }
}

TEST_CASE("an untracked schedule does not start again, unless the program sets the rate") {
  const TempFolder folder;
  for (int leg = 0; leg < 2; ++leg) {
    run_leg(folder, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
      optim::SGD optimizer(net.parameters(), {.lr = 1});
      optim::StepLR schedule(optimizer, 1, {.gamma = 0.5});
      checkpoint.track("optimizer", optimizer);
      if (checkpoint.restore()) {
        CHECK_ERROR(schedule.step(), "saved without the schedule's state");
        optimizer.set_lr(1);
      }
      schedule.step();
      CHECK(optimizer.lr() == 0.5);
      checkpoint.save();
    });
  }
}

TEST_CASE("a trained parameter outside the tracked model must be tracked too") {
  run_leg({}, [](TwoWeights& net, Checkpoint& checkpoint, ProcessGroup&) {
    const Tensor temperature = variable({3});
    optim::SGD optimizer({net.a, temperature}, {.lr = 0.1});
    checkpoint.track("optimizer", optimizer);
    (net.a * temperature).backward();
    optimizer.step();
    CHECK_ERROR(checkpoint.save(), "its parameter 1, of shape [1], which is not tracked");
    checkpoint.track("temperature", temperature);
    checkpoint.save();
  });
}

TEST_CASE("random streams stay distinct or shared on another number of ranks") {
  // Returns each rank's draw after the restore. Every `sharing` ranks have one seed.
  const auto draws = [](const TempFolder& folder, int ranks, int sharing, bool saves) {
    Numbers all(ranks);
    dist::spawn(ranks, [&](ProcessGroup& world) {
      manual_seed(10 + world.rank() / sharing);
      Checkpoint checkpoint(folder.path(), world);
      if (!checkpoint.restore()) rand({});
      if (saves) checkpoint.save();
      all[world.rank()] = rand({}).item();
    });
    return all;
  };
  for (const int before : {1, 2, 4}) {
    const int after = before == 4 ? 2 : 4;
    for (const int sharing : {1, 2, 4}) {
      INFO(before, " to ", after, " ranks, in groups of ", sharing);
      const TempFolder folder;
      const Numbers unbroken = draws(folder, before, sharing, true);
      const Numbers resumed = draws(folder, after, sharing, false);
      CHECK(std::ssize(std::set(resumed.begin(), resumed.end())) == std::max(after / sharing, 1));
      for (int rank = 0; rank < after; ++rank)
        CHECK(resumed[rank] == (rank < before ? unbroken[rank] : resumed[rank - rank % sharing]));
    }
  }
}

TEST_CASE("epochs that are left early need end_epoch, and a break that stops the job does not") {
  // Trains until `last_epoch`, with two steps an epoch, and returns the steps of the whole run.
  const auto train = [](const TempFolder& folder, int last_epoch, bool ends_epochs) {
    int steps = 0;
    run_leg(folder, [&](TwoWeights&, Checkpoint& checkpoint, ProcessGroup&) {
      data::DataLoader loader(data::TensorDataset(arange(7)), data::SequentialSampler(7));
      checkpoint.track("loader", loader);
      checkpoint.track("steps", steps);
      checkpoint.restore();
      for (auto epoch = loader.position().epoch; epoch <= last_epoch; ++epoch) {
        for ([[maybe_unused]] const auto& batch : loader.epoch(epoch)) {
          if (++steps % 2 == 0) break;
        }
        if (ends_epochs) loader.end_epoch();
        checkpoint.save();
      }
    });
    return steps;
  };
  CHECK_ERROR(train({}, 1, false), "call end_epoch()");
  const TempFolder ended;
  train(ended, 1, true);
  CHECK(train(ended, 2, true) == 6);
  const TempFolder stopped;
  train(stopped, 0, false);
  CHECK(train(stopped, 0, false) == 4);
  CHECK_ERROR(train(stopped, 1, false), "call end_epoch()");
}
