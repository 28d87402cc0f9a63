// The GPT's training loop. The parts that it calls are in examples/common/.

#include "train.hpp"

#include <cmath>

#include <lockstep/lockstep.hpp>

#include "../common/reporter.hpp"
#include "../common/steps.hpp"
#include "../common/training_run.hpp"
#include "model_folder.hpp"

namespace gpt {
namespace {

using namespace lockstep;
using common::concat;

std::string describe_sizes(const Config& config) {
  return concat("GPT of width ", config.width, " with ", common::counted(config.layers, "layer"),
                " and ", common::counted(config.heads, "head"));
}

common::Description describe(const Corpus& corpus, const Model& net) {
  common::Description description{
      .program = kProgram,
      .data = corpus.name,
      .notes = {corpus.note},
      .test_samples = corpus.test->size(),
      .model = describe_sizes(net.config),
      .scoring = {.metrics = {{"test_perplexity", "perplexity"}}, .chart_title = "Perplexity"}};
  for (const Tensor& parameter : net.parameters()) {
    const Shape whole = dist::whole_shape(parameter);
    description.parameters += whole.size() == 1 ? whole[0] : whole[0] * whole[1];
  }
  return description;
}

std::vector<std::string> hints_for(const Flags& flags, std::int64_t steps_per_epoch) {
  constexpr int kFewSteps = 300, kLongEpoch = 10000;
  if (flags.load.empty() && flags.epochs * steps_per_epoch < kFewSteps)
    return {concat("a new model needs more steps; try --epochs ", 3 * kFewSteps / steps_per_epoch)};
  if (steps_per_epoch > kLongEpoch)
    return {concat("an epoch has ", steps_per_epoch, " steps; --samples-per-epoch shortens it")};
  return {};
}

/// Scores the held-out text, in batches that take no more memory than those of training.
common::Evaluation score(const Flags& flags, const Corpus& corpus, Model& net,
                         const dist::ProcessGroup& world) {
  const std::int64_t rows = flags.global_batch_size(world.size()) / world.size() / flags.accumulate;
  common::Evaluation test = common::evaluate(net, *corpus.test, world, next_token_loss, {},
                                             std::max<std::int64_t>(rows, 1));
  test.scores = {std::exp(test.loss)};
  return test;
}

/// Gathers one tensor at a time, so that only rank 0 needs room for them all.
StateDict weights_on_rank0(const Model& net, const dist::ProcessGroup& world) {
  StateDict weights;
  for (const auto& [name, tensor] : net.state_dict()) {
    const Tensor whole = dist::gather_state_dict({{name, tensor}}).at(name);
    if (world.rank() == 0) weights.insert(name, whole);
  }
  return weights;
}

}  // namespace

std::optional<StateDict> train(const Flags& flags, const Corpus& corpus, Model& net,
                               const dist::ProcessGroup& world) {
  common::ParallelModel model = common::make_parallel(flags, net, world);
  const std::shared_ptr<const data::Sampler> sampler = make_sampler(flags, corpus, world);
  data::DataLoader<2> loader(
      corpus.train, sampler,
      {.global_batch_size = flags.global_batch_size(world.size()), .device = world.device()});
  const std::unique_ptr<optim::Optimizer> optimizer = common::make_optimizer(flags, net);
  const std::int64_t steps = flags.epochs * loader.size();
  const std::int64_t warmup = std::min(flags.warmup.value_or(steps / 20), steps - 1);

  common::TrainingRun run(flags, {world, world}, loader, sampler->total_size());
  run.resume(net, *optimizer, [&](dist::Checkpoint& checkpoint) {
    checkpoint.require_same("the text", corpus.fingerprint);
    checkpoint.require_same("the model", describe_sizes(net.config));
    checkpoint.require_same("the samples in an epoch", concat(sampler->total_size()));
    run.settings().add("--dropout", concat(net.config.residual_dropout));
    run.settings().add("--clip", concat(flags.clip));
    run.settings().add("--warmup", flags.warmup ? concat(*flags.warmup) : "5%");
    run.settings().add("--weight-decay", concat(flags.decay()));
  });
  optim::CosineAnnealingLR schedule(
      *optimizer, steps,
      {.eta_min = flags.cosine_schedule ? 0 : flags.lr(), .warmup_steps = warmup});
  for (auto i = run.schedule_position(); i > 0; --i) schedule.step();

  common::Description description = describe(corpus, net);
  description.train_samples = sampler->total_size();
  description.hints = hints_for(flags, loader.size());
  if (world.rank() == 0)
    common::require_room({"--save", flags.save}, description.parameters * sizeof(float));
  common::Reporter reporter(flags, description, loader, run.steps(), world);

  const auto train_step = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard autocast(flags.precision == common::Precision::BFloat16);
    optimizer->zero_grad();
    Tensor loss = common::forward_backward(model, x, y, next_token_loss, flags.accumulate);
    if (flags.clip > 0) optim::clip_grad_norm_(net.parameters(), flags.clip);
    optimizer->step();
    return loss;
  };
  dist::StepGraph step(world, train_step, {.enabled = flags.graph});

  while (run.has_more()) {
    reporter.begin_epoch();
    for (const auto& [x, y] : loader.epoch(loader.position().epoch)) {
      const Tensor loss = step(x, y);
      schedule.step();
      reporter.step(loss);
      if (!run.step(loss, x.size(0))) break;
    }
    if (run.was_stopped_mid_epoch()) break;
    reporter.end_training(run.losses());
    reporter.end_epoch(score(flags, corpus, net, world));
    run.end_epoch();
  }

  if (run.was_stopped()) {
    reporter.stop();
    return std::nullopt;
  }
  model.check_replicas();
  const StateDict weights = weights_on_rank0(net, world);
  if (world.rank() == 0 && !flags.save.empty())
    save_model(flags.save, net.config, weights, corpus.tokenizer);
  reporter.finish();
  return world.rank() == 0 ? std::optional(weights) : std::nullopt;
}

void evaluate(const Flags& flags, const Corpus& corpus, Model& net,
              const dist::ProcessGroup& world) {
  common::report_evaluation(describe(corpus, net), score(flags, corpus, net, world), world);
}

}  // namespace gpt
