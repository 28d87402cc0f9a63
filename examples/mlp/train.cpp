#include "train.hpp"

#include <lockstep/lockstep.hpp>

#include "model_file.hpp"
#include "progress.hpp"
#include "reporter.hpp"

namespace mlp {
namespace {

using namespace lockstep;

/// Each replica scores its own share. The sampler does not pad, so every sample counts once.
Scores evaluate(nn::Layer& net, const Data& data, const dist::ProcessGroup& replicas) {
  const NoGradGuard no_grad;
  data::DistributedSampler sampler(data.test.size(), replicas.size(), replicas.rank(),
                                   {.shuffle = false});
  data::DataLoader loader(data.test, sampler, {.batch_size = 500, .device = replicas.device()});
  dist::Mean loss;
  dist::Mean score;
  net.eval();
  for (const auto& [x, y] : loader.epoch(0)) {
    const Tensor outputs = net(x);
    const Tensor scores = data.spec.is_regression() ? abs(outputs - y) : outputs.argmax(1) == y;
    loss.add(loss_of(data.spec, outputs, y), x.size(0));
    score.add(scores.to(DType::Float64).mean(), x.size(0));
  }
  net.train();
  const auto samples = static_cast<std::int64_t>(replicas.sum(static_cast<double>(loss.count())));
  return {loss.compute(replicas), score.compute(replicas), samples};
}

template <class Plain, class Options>
std::unique_ptr<optim::Optimizer> plain_or_sharded(const Flags& flags, const nn::Module& net,
                                                   const Options& options) {
  if (flags.shard == Sharding::None) return std::make_unique<Plain>(net.parameters(), options);
  return std::make_unique<dist::ShardedOptimizer<Plain>>(net.parameters(), options);
}

std::unique_ptr<optim::Optimizer> make_optimizer(const Flags& flags, const nn::Module& net) {
  if (flags.adamw)
    return plain_or_sharded<optim::AdamW>(flags, net, optim::AdamWOptions{.lr = flags.lr});
  return plain_or_sharded<optim::SGD>(
      flags, net, optim::SGDOptions{.lr = flags.lr, .momentum = flags.momentum});
}

/// Only the last micro-batch exchanges gradients. Returns the mean loss of them all.
Tensor backward_in_parts(Model& model, const ModelSpec& spec, const Tensor& x, const Tensor& y,
                         std::int64_t parts) {
  Tensor mean;
  for (std::int64_t i = 0; i < parts; ++i) {
    const data::MicroBatch part(x.size(0), i, parts);
    const auto guard = model.no_sync(!part.is_last());
    const Tensor loss = loss_of(spec, model(part.of(x)), part.of(y));
    model.backward(loss, part.rows());
    if (parts == 1) return loss;
    const Tensor share = loss.detach() * part.rows() / x.size(0);
    if (i == 0 || part.rows() > 0) mean = i == 0 ? share : mean + share;
  }
  return mean;
}

void train(const Flags& flags, const Data& data, nn::Layer& net, const Ranks& ranks,
           const Backward& backward) {
  const auto& [world, replicas] = ranks;
  Model model(net, replicas,
              {.sharded = flags.shard != Sharding::None,
               .comm_hook = flags.compress ? dist::bf16_compress_hook : nullptr});
  data::DistributedSampler sampler(data.train.size(), replicas.size(), replicas.rank(),
                                   {.seed = flags.seed});
  data::DataLoader loader(
      data.train.near(world.device()), sampler,
      {.global_batch_size = flags.global_batch_size(world.size()), .device = world.device()});
  const std::unique_ptr<optim::Optimizer> optimizer = make_optimizer(flags, net);
  Progress progress(flags, data, net, *optimizer, loader, ranks);
  optim::CosineAnnealingLR schedule(*optimizer, flags.epochs * loader.size());
  for (auto i = progress.place_in_schedule(); i > 0 && flags.cosine_schedule; --i) schedule.step();
  Reporter reporter(flags, data, loader, progress.steps(), world);

  const auto learn = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard mixed(flags.precision == Precision::BFloat16);
    optimizer->zero_grad();
    Tensor loss = backward(model, x, y);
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
    reporter.end_epoch(evaluate(net, data, replicas));
    progress.end_epoch();
  }

  if (progress.was_stopped()) return reporter.stop();
  model.check_replicas();
  if (!flags.save.empty()) save_model(flags.save, data.spec, net, world);
  reporter.finish();
}

}  // namespace

void train_or_evaluate(const Flags& flags, const Data& data, nn::Layer& net, const Ranks& ranks,
                       const Backward& backward) {
  if (!flags.load.empty()) dist::load_weights(flags.load, net, ranks.world);
  net.to(ranks.world.device());
  if (flags.evaluate)
    return report_evaluation(data, evaluate(net, data, ranks.replicas), ranks.world);
  const Backward usual = [&](Model& model, const Tensor& x, const Tensor& y) {
    return backward_in_parts(model, data.spec, x, y, flags.accumulate);
  };
  train(flags, data, net, ranks, backward ? backward : usual);
}

}  // namespace mlp
