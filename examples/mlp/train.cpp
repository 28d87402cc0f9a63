// The MLP's training loop. The parts that it calls are in examples/common/.

#include "train.hpp"

#include <lockstep/lockstep.hpp>

#include "../common/early_stopping.hpp"
#include "../common/reporter.hpp"
#include "../common/training_run.hpp"
#include "model_file.hpp"
#include "saved_settings.hpp"
#include "scores.hpp"
#include "training_loss.hpp"

namespace mlp {
namespace {

using namespace lockstep;

common::Description describe(const Data& data) {
  const std::vector<std::int64_t> widths = data.spec.widths();
  common::Description description{.program = "lockstep-mlp",
                                  .data = data.description,
                                  .notes = data.notes,
                                  .train_samples = data.train.size(),
                                  .test_samples = data.test.size(),
                                  .model = concat(widths[0]),
                                  .scoring = scoring_of(data.spec)};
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

/// The samples at `rows`, or all of them if there are no `rows`.
std::shared_ptr<const data::Dataset<2>> subset_of(const Samples& samples,
                                                  const std::vector<std::int64_t>& rows) {
  if (rows.empty()) return std::make_shared<Samples>(samples);
  return std::make_shared<data::Subset<2>>(samples, rows);
}

/// Scores the weights that the run would keep if it ended now. With a validation split, those are
/// the best so far, and otherwise the latest. The test rows decide nothing.
class Scorer {
 public:
  Scorer(const Plan& plan, const Samples& samples, nn::Layer& net,
         const dist::ProcessGroup& replicas)
      : data_(plan.data),
        net_(net),
        replicas_(replicas),
        loss_(training_loss(plan, replicas.device())) {
    if (plan.validation_rows.empty()) return;
    validation_ = subset_of(samples, plan.validation_rows);
    stopping.emplace(net, plan.flags.patience);
  }

  double loss_on(const data::Dataset<2>& samples) const {
    return common::evaluate(net_, samples, replicas_, loss_).loss;
  }

  /// An epoch that --max-steps has cut short is not a candidate, so that resuming changes nothing.
  common::Evaluation end_epoch(bool is_whole) {
    if (!stopping) return evaluate(net_, data_, replicas_);
    if (is_whole && stopping->end_epoch([&] { return loss_on(*validation_); })) kept_.reset();
    if (!kept_) {
      stopping->with_kept_weights([&] {
        kept_ = evaluate(net_, data_, replicas_);
        kept_->validation_loss = loss_on(*validation_);
      });
    }
    return *kept_;
  }

  std::optional<common::EarlyStopping> stopping;

 private:
  const Data& data_;
  nn::Layer& net_;
  const dist::ProcessGroup& replicas_;
  common::Criterion loss_;
  std::shared_ptr<const data::Dataset<2>> validation_;
  std::optional<common::Evaluation> kept_;
};

void train(const Plan& plan, nn::Layer& net, const common::Ranks& ranks,
           const ForwardBackward& forward_backward) {
  const Flags& flags = plan.flags;
  const auto& [world, replicas] = ranks;
  common::ParallelModel model = common::make_parallel(flags, net, replicas);
  const Samples samples = plan.data.train.to_if_small(world.device());
  const auto train_set = subset_of(samples, plan.training_rows);
  data::DistributedSampler sampler(train_set->size(), replicas.size(), replicas.rank(),
                                   {.seed = flags.seed});
  data::DataLoader<2> loader(
      train_set, sampler,
      {.global_batch_size = flags.global_batch_size(world.size()), .device = world.device()});
  const std::unique_ptr<optim::Optimizer> optimizer = common::make_optimizer(flags, net);
  const common::Criterion criterion = training_loss(plan, world.device());
  Scorer scorer(plan, samples, net, replicas);
  std::optional<common::EarlyStopping>& stopping = scorer.stopping;
  CollapseCheck collapse(plan);

  common::TrainingRun run(flags, ranks, loader, train_set->size());
  if (stopping) run.stop_early(*stopping);
  run.resume(net, *optimizer, [&](dist::Checkpoint& checkpoint) {
    checkpoint.require_same(kDataFact, plan.fingerprint);
    run.settings().add("--dropout", concat(plan.data.spec.dropout));
    store_settings(checkpoint, run.settings(), flags, plan.data.spec);
    if (!flags.resumes_version_1) checkpoint.track("collapse", collapse);
  });
  optim::CosineAnnealingLR schedule(*optimizer, flags.epochs * loader.size());
  for (auto i = run.schedule_position(); i > 0 && flags.cosine_schedule; --i) schedule.step();

  common::Description description = describe(plan.data);
  description.train_samples = train_set->size();
  description.hints = hints_for(flags, plan.data, loader.size());
  common::Reporter reporter(flags, description, loader, run.steps(), world);

  const auto train_step = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard autocast(flags.precision == common::Precision::BFloat16);
    optimizer->zero_grad();
    Tensor loss = forward_backward(model, x, y, criterion);
    optimizer->step();
    return loss;
  };
  dist::StepGraph step(world, train_step, {.enabled = flags.graph});

  while (run.has_more()) {
    reporter.begin_epoch();
    for (const auto& [x, y] : loader.epoch(loader.position().epoch)) {
      const Tensor loss = step(x, y);
      if (flags.cosine_schedule) schedule.step();
      if (stopping) stopping->step(run.steps() + 1);
      reporter.step(loss);
      if (!run.step(loss, x.size(0))) break;
    }
    if (run.was_stopped_mid_epoch()) break;
    const common::LossLog& losses = run.losses();
    reporter.end_training(losses);
    collapse.end_epoch(losses.total / losses.samples);
    reporter.end_epoch(scorer.end_epoch(loader.position().samples == 0));
    run.end_epoch();
  }

  if (run.was_stopped()) return reporter.stop();
  model.check_replicas();
  if (stopping) stopping->load_kept_weights();
  collapse.require_no_collapse([&] { return scorer.loss_on(*train_set); });
  if (stopping && stopping->best_epoch() > 0 && world.rank() == 0) {
    common::ProgressBar().print(concat("kept   the weights of epoch ", stopping->best_epoch(),
                                       ", which had the best validation loss"));
  }
  if (!flags.save.empty()) save_model(flags.save, plan.data.spec, net, world);
  reporter.finish();
}

}  // namespace

void train_or_evaluate(const Plan& plan, nn::Layer& net, const common::Ranks& ranks,
                       const ForwardBackward& forward_backward) {
  const Flags& flags = plan.flags;
  const Data& data = plan.data;
  if (!flags.load.empty()) dist::load_weights(flags.load, net, ranks.world);
  net.to(ranks.world.device());
  if (flags.evaluate) {
    common::report_evaluation(describe(data), evaluate(net, data, ranks.replicas), ranks.world);
    return;
  }
  const ForwardBackward usual = [&](common::ParallelModel& model, const Tensor& x, const Tensor& y,
                                    const common::Criterion& loss) {
    return common::forward_backward(model, x, y, loss, flags.accumulate);
  };
  train(plan, net, ranks, forward_backward ? forward_backward : usual);
}

}  // namespace mlp
