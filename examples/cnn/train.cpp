// The CNN's training loop. The parts that it calls are in examples/common/.

#include "train.hpp"

#include <iostream>

#include <lockstep/lockstep.hpp>

#include "../common/steps.hpp"
#include "../common/training_run.hpp"
#include "scores.hpp"

namespace cnn {

using namespace lockstep;
using common::concat;

void train(const Flags& flags, const Data& data, nn::Layer& net, const dist::ProcessGroup& world) {
  const data::Metadata metadata = to_metadata(data.spec);
  const common::Description description = describe(data, net);
  if (world.rank() == 0)
    common::require_room({"--save", flags.save}, description.parameters * sizeof(float));
  common::ParallelModel model = common::make_parallel(flags, net, world);
  const std::unique_ptr<optim::Optimizer> optimizer = common::make_optimizer(flags, net);

  // A batch norm gets poor statistics from a few pictures, so a very short last batch is left out.
  // Each epoch shuffles other pictures into it.
  const std::int64_t samples = data.train->size(), batch = flags.global_batch_size(world.size());
  const std::int64_t left_out =
      samples > batch && samples % batch <= batch / 4 ? samples % batch : 0;
  // Workers decode the next pictures while the model computes.
  const int workers = flags.is_idx ? 0 : std::min(get_num_threads(), 8);
  data::DataLoader<2> loader(
      data.train,
      data::DistributedSampler(samples, world.size(), world.rank(), {.seed = flags.seed}),
      {.drop_last = left_out > 0,
       .global_batch_size = batch,
       .device = world.device(),
       .num_workers = workers});

  common::TrainingRun run(flags, {world, world}, loader, samples - left_out);
  run.resume(net, *optimizer, [&](dist::Checkpoint& checkpoint) {
    checkpoint.require_same("the training set", data.fingerprint);
    checkpoint.require_same("the model", description.model);
    run.settings().add("--accumulate", concat(flags.accumulate));
    run.settings().add("--augment", name_of(flags.augmentation));
    run.settings().add("--label-smoothing", concat(flags.label_smoothing));
    run.settings().add("--weight-decay", concat(flags.decay()));
  });
  // The rate makes one cycle: it rises for a fifth of the steps, and then falls to 0.
  const std::int64_t steps = flags.epochs * loader.size();
  optim::CosineAnnealingLR schedule(*optimizer, steps,
                                    flags.cosine_schedule
                                        ? optim::CosineAnnealingOptions{.warmup_steps = steps / 5}
                                        : optim::CosineAnnealingOptions{.eta_min = flags.lr()});
  for (auto i = run.schedule_position(); i > 0; --i) schedule.step();
  common::Reporter reporter(flags, description, loader, run.steps(), world);
  if (flags.accumulate > 1 && world.rank() == 0) {
    std::cerr << kProgram << ": batch norm sees one micro-batch at a time, so the result depends "
              << "on --accumulate, and may depend on --ranks\n";
  }

  const auto loss_of = [&](const Tensor& logits, const Tensor& labels) {
    return cross_entropy(logits, labels,
                         {.ignore_index = std::nullopt, .label_smoothing = flags.label_smoothing});
  };
  const auto train_step = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard autocast(flags.precision == common::Precision::BFloat16);
    optimizer->zero_grad();
    Tensor loss = common::forward_backward(model, x, y, loss_of, flags.accumulate);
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
    reporter.end_epoch(score(flags, data, net, world));
    run.end_epoch();
  }

  if (run.was_stopped()) return reporter.stop();
  model.check_replicas();
  if (!flags.save.empty()) dist::save_weights(flags.save, net, world, metadata);
  reporter.finish();
}

}  // namespace cnn
