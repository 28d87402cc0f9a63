// lockstep-mlp trains a multilayer perceptron with data parallelism. Its loop is in train.cpp.

#include "program.hpp"
#include "train.hpp"

int main(int argc, char** argv) {
  using namespace mlp;
  return run_program(
      Program::Plain, argc, argv,
      [](const Flags& flags, const Data& data, const lockstep::dist::ProcessGroup& world) {
        const Plan plan = make_plan(flags, data);
        lockstep::nn::Sequential net =
            make_model(plan.data.spec, flags.shard == common::Sharding::Full ? &world : nullptr);
        train_or_evaluate(plan, net, {.world = world, .replicas = world});
      });
}
