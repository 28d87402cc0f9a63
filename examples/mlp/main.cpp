// lockstep-mlp: trains a multilayer perceptron on every rank at once.

#include <iostream>

#include <lockstep/lockstep.hpp>

#include "data.hpp"
#include "flags.hpp"
#include "model_file.hpp"
#include "predict.hpp"
#include "progress.hpp"
#include "reporter.hpp"

namespace mlp {
namespace {

using namespace lockstep;

/// Each rank scores its own share. The sampler does not pad, so every sample counts once.
Scores evaluate(nn::Sequential& model, const Data& data, const dist::ProcessGroup& world) {
  const NoGradGuard no_grad;
  data::DistributedSampler sampler(data.test.size(), world.size(), world.rank(),
                                   {.shuffle = false});
  data::DataLoader loader(data.test, sampler, {.batch_size = 500, .device = world.device()});
  dist::Mean loss;
  dist::Mean score;
  model.eval();
  for (const auto& [x, y] : loader.epoch(0)) {
    const Tensor outputs = model(x);
    const Tensor scores = data.spec.is_regression() ? abs(outputs - y) : outputs.argmax(1) == y;
    loss.add(loss_of(data.spec, outputs, y), x.size(0));
    score.add(scores.to(DType::Float64).mean(), x.size(0));
  }
  model.train();
  const auto samples = static_cast<std::int64_t>(world.sum(static_cast<double>(loss.count())));
  return {loss.compute(world), score.compute(world), samples};
}

std::unique_ptr<optim::Optimizer> make_optimizer(const Flags& flags, const nn::Module& net) {
  if (flags.adamw)
    return std::make_unique<optim::AdamW>(net.parameters(), optim::AdamWOptions{.lr = flags.lr});
  return std::make_unique<optim::SGD>(
      net.parameters(), optim::SGDOptions{.lr = flags.lr, .momentum = flags.momentum});
}

void train(const Flags& flags, nn::Sequential& net, const Data& data,
           const dist::ProcessGroup& world) {
  dist::DistributedDataParallel model(net, world);
  data::DistributedSampler sampler(data.train.size(), world.size(), world.rank(),
                                   {.seed = flags.seed});
  data::DataLoader loader(
      data.train.near(world.device()), sampler,
      {.global_batch_size = flags.global_batch_size(world.size()), .device = world.device()});
  const std::unique_ptr<optim::Optimizer> optimizer = make_optimizer(flags, net);
  Progress progress(flags, data, model, *optimizer, loader, world);
  optim::CosineAnnealingLR schedule(*optimizer, flags.epochs * loader.size());
  for (auto i = progress.place_in_schedule(); i > 0 && flags.cosine_schedule; --i) schedule.step();
  Reporter reporter(flags, data, net, loader, progress.steps(), world);

  const auto learn = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard mixed(flags.precision == Precision::BFloat16);
    optimizer->zero_grad();
    Tensor loss = loss_of(data.spec, model(x), y);
    model.backward(loss, x.size(0));
    optimizer->step();
    return loss;
  };
  dist::StepGraph step(world, learn, {.enabled = flags.graph});

  while (progress.has_more()) {
    reporter.begin_epoch();
    for (const auto& [x, y] : loader.epoch(loader.position().epoch)) {
      const Tensor loss = step(x, y);
      if (flags.cosine_schedule) schedule.step();
      reporter.step(loss);
      if (!progress.step(loss, x.size(0))) break;
    }
    if (progress.must_leave_epoch()) break;
    reporter.end_training(progress.losses());
    reporter.end_epoch(evaluate(net, data, world));
    progress.end_epoch();
  }

  if (progress.was_stopped()) return reporter.stop();
  model.check_replicas();
  if (world.rank() == 0 && !flags.save.empty()) save_model(flags.save, data.spec, net.state_dict());
  reporter.finish();
}

void run_rank(const Flags& flags, const DataSource& source, const dist::ProcessGroup& world) {
  std::optional<StoredModel> stored;
  if (!flags.load.empty()) stored = load_model(flags.load);
  const Data data = load_data(source, flags, stored ? &stored->spec : nullptr);

  set_allow_tf32(flags.precision == Precision::Tf32);
  manual_seed(flags.seed);
  nn::Sequential net = make_model(data.spec);
  if (stored) net.load_state_dict(stored->weights);
  net.to(world.device());
  if (flags.evaluate) return report_evaluation(data, evaluate(net, data, world), world);
  train(flags, net, data, world);
}

int run(const Flags& flags) {
  if (!flags.predict.empty()) {
    return dist::run(
        {.ranks = 1, .device = flags.run.device, .threads = flags.run.threads},
        [&](dist::ProcessGroup& world) { predict(flags, load_model(flags.load), world.device()); });
  }
  const DataSource source = find_data(flags);
  return dist::run(flags.run, [&](dist::ProcessGroup& world) { run_rank(flags, source, world); });
}

}  // namespace
}  // namespace mlp

int main(int argc, char** argv) {
  try {
    const std::optional<mlp::Flags> flags = mlp::parse_flags(argc, argv);
    return flags ? mlp::run(*flags) : 0;
  } catch (const std::exception& error) {
    std::cerr << "lockstep-mlp: " << error.what() << '\n';
    return 2;
  }
}
