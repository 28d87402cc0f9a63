// What must hold once a job has ended. These cases start jobs of their own.

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

nn::Sequential chain_of(int layers) {
  nn::Sequential net;
  for (int i = 0; i < layers; ++i) net.append(nn::Linear(ones({1, 1})));
  return net;
}

/// Takes 5 steps, the last of which follows every periodic check. `before_last` precedes its
/// update.
template <class Optimizer = optim::SGD, class Callback>
void five_steps(nn::Sequential& net, const dist::ProcessGroup& world, bool sharded,
                const Callback& before_last) {
  dist::DistributedDataParallel model(net, world, {.sharded = sharded});
  Optimizer optimizer(net.parameters(), {.lr = 0.01});
  for (int step = 1; step <= 5; ++step) {
    optimizer.zero_grad();
    model.backward(model(ones({1})), 1);
    if (step == 5) before_last(optimizer);
    optimizer.step();
  }
}

struct OwnDescent : optim::Optimizer {
  OwnDescent(const std::vector<Tensor>& parameters, const optim::SGDOptions& options)
      : Optimizer(parameters, options.lr) {}
  void step() override {
    for (const Tensor& p : parameters()) p.detach() -= lr() * p.grad();
  }
};

Outcome run_with_model_before(const std::string& scenario, int ranks, const std::string& path) {
  return run({program_path("model-before-run"), scenario, path},
             {"LOCKSTEP_RANKS=" + std::to_string(ranks)});
}

}  // namespace

TEST_CASE("a gradient that differs in the last step fails the job") {
  const auto job = []<class Optimizer>(int layers) {
    dist::spawn(2, [&](dist::ProcessGroup& world) {
      nn::Sequential net = chain_of(layers);
      five_steps<Optimizer>(net, world, false,
                            [&](auto&) { net.parameters()[1].grad() += world.rank(); });
    });
  };
  CHECK_ERROR(job.operator()<optim::SGD>(2), "last step: '1.weight' on rank 1 is not as on rank 0");
  CHECK_ERROR(job.operator()<OwnDescent>(2), "last step: '1.weight' on rank 1");
  CHECK_ERROR(job.operator()<optim::SGD>(30), "one of '0.weight' to '2.weight' on rank 1");

  const Outcome outcome = run_with_model_before("drift", 2, "unused");
  CHECK(outcome.code == 1);
  CHECK(outcome.err == has("last step: 'weight' on rank 1 is not as on rank 0"));
}

TEST_CASE("a learning rate that differs in a sharded optimizer's last step fails the job") {
  const auto job = [](dist::ProcessGroup& world) {
    nn::Sequential net = chain_of(1);
    five_steps<dist::ShardedOptimizer<optim::SGD>>(
        net, world, true, [&](auto& optimizer) { optimizer.set_lr(0.1 + world.rank()); });
  };
  CHECK_ERROR(dist::spawn(2, job), "the update of '0.weight' on rank 1 is not as on rank 0");
}

TEST_CASE("after training, a rank may change its own copy of the model") {
  const auto job = [](dist::ProcessGroup& world) {
    nn::Sequential net = chain_of(3);
    dist::DistributedDataParallel model(net, world);
    optim::SGD optimizer(net.parameters(), {.lr = 0.01});
    for (int step = 0; step < 3; ++step) {
      model.backward(model(ones({1})), 1);
      optimizer.step();
    }
    net[0].load_state_dict({{"weight", full({1, 1}, world.rank() + 0.5)}});
    net.parameters()[1].detach() += world.rank();
    if (world.rank() == 0) net[2].to(DType::Float64);
  };
  CHECK_NOTHROW(dist::spawn(2, job));
}

TEST_CASE("a model from before dist::run is never used with its old weights after it") {
  const TempFolder folder;
  for (const char* scenario : {"save-after", "evaluate-after"}) {
    const Outcome outcome = run_with_model_before(scenario, 2, folder / "w");
    CHECK(outcome.code == 3);
    CHECK(outcome.err == has("'weight' still has its values from before dist::run"));
  }
  CHECK_FALSE(std::filesystem::exists(folder / "w"));

  CHECK(run_with_model_before("save-after", 1, folder / "w").code == 0);
  CHECK(gap(data::load_safetensors(folder / "w").at("weight"), Numbers{-0.4}) < 1e-7);
  const Outcome inside = run_with_model_before("save-inside", 2, folder / "inside");
  CHECK(inside.code == 0);
  CHECK(inside.out == "-0.4 1");
}

TEST_CASE("on the CPU, a gradient that comes to differ by rank ends the job within a few steps") {
  const auto job = [](dist::ProcessGroup& world) {
    nn::Sequential net = chain_of(1);
    dist::DistributedDataParallel model(net, world);
    optim::SGD optimizer(net.parameters());
    for (int step = 1; step < 60; ++step) {
      optimizer.zero_grad();
      model(ones({1})).backward();
      if (step == 33) net.parameters()[0].grad() += world.rank();
      optimizer.step();
    }
  };
  CHECK_ERROR(dist::spawn(2, job), "by step 40: '0.weight' on rank 1 is not as on rank 0; every");
}
