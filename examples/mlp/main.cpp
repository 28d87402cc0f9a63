// lockstep-mlp: trains a multilayer perceptron on every rank at once.

#include <iostream>

#include <lockstep/lockstep.hpp>

#include "flags.hpp"
#include "image_data.hpp"
#include "reporter.hpp"

namespace mlp {
namespace {

using namespace lockstep;

nn::Sequential make_model(const Flags& flags, const Data& data) {
  nn::Sequential model;
  std::int64_t inputs = data.features;
  for (const std::int64_t width : flags.hidden) {
    model.append(nn::Linear(inputs, width));
    model.append(nn::ReLU());
    inputs = width;
  }
  model.append(nn::Linear(inputs, data.classes));
  return model;
}

/// Each rank scores its own share. The sampler does not pad, so every sample counts once.
Scores evaluate(nn::Sequential& model, const Images& test, const dist::ProcessGroup& world) {
  const NoGradGuard no_grad;
  data::DistributedSampler sampler(test.size(), world.size(), world.rank(), {.shuffle = false});
  data::DataLoader loader(test, sampler, {.batch_size = 500, .device = world.device()});
  dist::Mean loss;
  dist::Mean accuracy;
  model.eval();
  for (const auto& [x, y] : loader.epoch(0)) {
    const Tensor logits = model(x);
    loss.add(cross_entropy(logits, y), x.size(0));
    accuracy.add((logits.argmax(1) == y).to(DType::Float64).mean(), x.size(0));
  }
  model.train();
  const auto samples = static_cast<std::int64_t>(world.sum(static_cast<double>(loss.count())));
  return {loss.compute(world), accuracy.compute(world), samples};
}

void train(const Flags& flags, const Data& data, const dist::ProcessGroup& world) {
  manual_seed(flags.seed);
  nn::Sequential net = make_model(flags, data);
  net.to(world.device());
  dist::DistributedDataParallel model(net, world);

  data::DistributedSampler sampler(data.train.size(), world.size(), world.rank(),
                                   {.seed = flags.seed});
  data::DataLoader loader(
      data.train, sampler,
      {.global_batch_size = flags.global_batch_size(world.size()), .device = world.device()});
  optim::SGD optimizer(net.parameters(), {.lr = flags.lr, .momentum = flags.momentum});
  optim::CosineAnnealingLR schedule(optimizer, flags.epochs * loader.size());
  Reporter reporter(flags, data, net, loader.size(), world);

  std::int64_t steps = 0;
  for (std::int64_t epoch = 0; epoch < flags.epochs && steps < flags.max_steps; ++epoch) {
    reporter.begin_epoch(epoch);
    for (const auto& [x, y] : loader.epoch(epoch)) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(x), y);
      model.backward(loss, x.size(0));
      optimizer.step();
      if (flags.cosine_schedule) schedule.step();
      reporter.step(loss, x.size(0));
      if (++steps == flags.max_steps) break;
    }
    reporter.end_training();
    reporter.end_epoch(evaluate(net, data.test, world));
  }

  if (world.rank() == 0 && !flags.save.empty())
    data::save_safetensors(flags.save, net.state_dict());
  reporter.finish();
}

}  // namespace
}  // namespace mlp

int main(int argc, char** argv) {
  try {
    const std::optional<mlp::Flags> flags = mlp::parse_flags(argc, argv);
    if (!flags) return 0;
    const mlp::DataSource source = mlp::find_data(flags->data);
    return lockstep::dist::run(flags->run, [&](lockstep::dist::ProcessGroup& world) {
      mlp::train(*flags, mlp::load_data(source), world);
    });
  } catch (const std::exception& error) {
    std::cerr << "lockstep-mlp: " << error.what() << '\n';
    return 2;
  }
}
