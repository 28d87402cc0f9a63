// The MLP's training loop. The parts that it calls are in examples/common/.

#include "train.hpp"

#include <lockstep/lockstep.hpp>

#include "../common/reporter.hpp"
#include "../common/training_run.hpp"
#include "model_file.hpp"
#include "scores.hpp"

namespace mlp {
namespace {

using namespace lockstep;

common::Description describe(const Data& data) {
  common::Description description{.program = "lockstep-mlp",
                                  .data = data.description,
                                  .notes = data.notes,
                                  .train_samples = data.train.size(),
                                  .test_samples = data.test.size(),
                                  .model = concat(data.spec.inputs),
                                  .scoring = scoring_of(data.spec)};
  const std::vector<std::int64_t> widths = data.spec.widths();
  for (std::size_t i = 1; i < widths.size(); ++i) {
    description.model += concat('-', widths[i]);
    description.parameters += (widths[i - 1] + 1) * widths[i];
  }
  return description;
}

/// Suggests more epochs for a table so small that the run would take very few steps.
std::vector<std::string> hints_for(const Flags& flags, const Data& data,
                                   std::int64_t steps_per_epoch) {
  constexpr int kFewSteps = 100;
  const std::int64_t steps = flags.epochs * steps_per_epoch;
  if (!data.spec.table || steps >= kFewSteps) return {};
  return {
      concat(steps, " steps are few to learn in; try --epochs ", 3 * kFewSteps / steps_per_epoch)};
}

void train(const Flags& flags, const Data& data, nn::Layer& net, const common::Ranks& ranks,
           const ForwardBackward& forward_backward) {
  const auto& [world, replicas] = ranks;
  common::ParallelModel model = common::make_parallel(flags, net, replicas);
  data::DistributedSampler sampler(data.train.size(), replicas.size(), replicas.rank(),
                                   {.seed = flags.seed});
  data::DataLoader loader(
      data.train.to_if_small(world.device()), sampler,
      {.global_batch_size = flags.global_batch_size(world.size()), .device = world.device()});
  const std::unique_ptr<optim::Optimizer> optimizer = common::make_optimizer(flags, net);

  common::TrainingRun run(flags, ranks, loader, data.train.size());
  run.resume(net, *optimizer, [&](dist::Checkpoint& checkpoint) {
    checkpoint.require_same("the training data", data.train.fingerprint());
    run.settings().add("--dropout", concat(data.spec.dropout));
  });
  optim::CosineAnnealingLR schedule(*optimizer, flags.epochs * loader.size());
  for (auto i = run.schedule_position(); i > 0 && flags.cosine_schedule; --i) schedule.step();

  common::Description description = describe(data);
  description.hints = hints_for(flags, data, loader.size());
  common::Reporter reporter(flags, description, loader, run.steps(), world);

  const auto train_step = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard autocast(flags.precision == common::Precision::BFloat16);
    optimizer->zero_grad();
    Tensor loss = forward_backward(model, x, y);
    optimizer->step();
    return loss;
  };
  dist::StepGraph step(world, train_step, {.enabled = flags.graph});

  while (run.has_more()) {
    reporter.begin_epoch();
    for (const auto& [x, y] : loader.epoch(loader.position().epoch)) {
      const Tensor loss = step(x, y);
      if (flags.cosine_schedule) schedule.step();
      reporter.step(loss);
      if (!run.step(loss, x.size(0))) break;
    }
    if (run.was_stopped_mid_epoch()) break;
    reporter.end_training(run.losses());
    reporter.end_epoch(evaluate(net, data, replicas));
    run.end_epoch();
  }

  if (run.was_stopped()) return reporter.stop();
  model.check_replicas();
  if (!flags.save.empty()) save_model(flags.save, data.spec, net, world);
  reporter.finish();
}

}  // namespace

void train_or_evaluate(const Flags& flags, const Data& data, nn::Layer& net,
                       const common::Ranks& ranks, const ForwardBackward& forward_backward) {
  if (!flags.load.empty()) dist::load_weights(flags.load, net, ranks.world);
  net.to(ranks.world.device());
  if (flags.evaluate) {
    common::report_evaluation(describe(data), evaluate(net, data, ranks.replicas), ranks.world);
    return;
  }
  const common::Criterion loss = loss_of(data.spec);
  const ForwardBackward usual = [&](common::ParallelModel& model, const Tensor& x,
                                    const Tensor& y) {
    return common::forward_backward(model, x, y, loss, flags.accumulate);
  };
  train(flags, data, net, ranks, forward_backward ? forward_backward : usual);
}

}  // namespace mlp
