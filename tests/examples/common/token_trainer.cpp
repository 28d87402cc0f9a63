// A second trainer, made from examples/common/ alone. It has a model, data and a score that
// lockstep-mlp does not have: an embedding learns which token follows which, and is judged by its
// perplexity.

#include <cmath>

#include <lockstep/lockstep.hpp>

#include "../../../examples/common/program.hpp"
#include "../../../examples/common/reporter.hpp"
#include "../../../examples/common/steps.hpp"
#include "../../../examples/common/training_run.hpp"

namespace {

using namespace lockstep;

struct TokenFlags : common::Flags {
  std::int64_t tokens = 8;
  bool perplexity = true;
};

/// Each token is followed by the next one, and the last by the first.
data::TensorDataset<2> make_pairs(std::int64_t tokens, std::int64_t repeats) {
  const Tensor current = arange(tokens);
  const Tensor next = cat({current.slice(0, 1), current.slice(0, 0, 1)});
  return data::TensorDataset<2>(current.expand({repeats, -1}).flatten(),
                                next.expand({repeats, -1}).flatten());
}

void train(const TokenFlags& flags, const dist::ProcessGroup& world) {
  const data::TensorDataset<2> train_set = make_pairs(flags.tokens, 10);
  const data::TensorDataset<2> test_set = make_pairs(flags.tokens, 1);
  common::prepare_rank(flags);
  nn::Embedding net(flags.tokens, flags.tokens);
  net.to(world.device());
  const common::Criterion loss_of = [](const Tensor& logits, const Tensor& y) {
    return cross_entropy(logits, y);
  };

  common::ParallelModel model = common::make_parallel(flags, net, world);
  const auto optimizer = common::make_optimizer(flags, net);
  data::DataLoader loader(
      train_set,
      data::DistributedSampler(train_set.size(), world.size(), world.rank(), {.seed = flags.seed}),
      {.global_batch_size = flags.global_batch_size(world.size()), .device = world.device()});
  common::TrainingRun run(flags, {world, world}, loader, train_set.size());
  run.resume(net, *optimizer, [&](dist::Checkpoint& checkpoint) {
    checkpoint.require_same("--tokens", common::concat(flags.tokens));
  });
  optim::CosineAnnealingLR schedule(*optimizer, flags.epochs * loader.size());
  for (auto i = run.schedule_position(); i > 0 && flags.cosine_schedule; --i) schedule.step();

  common::Description description{.program = "token-trainer",
                                  .data = "a cycle of tokens",
                                  .train_samples = train_set.size(),
                                  .test_samples = test_set.size(),
                                  .model = "an embedding",
                                  .parameters = flags.tokens * flags.tokens};
  if (flags.perplexity) description.scoring = {{{"test_perplexity", "perplexity"}}, "Perplexity"};
  common::Reporter reporter(flags, description, loader, run.steps(), world);

  while (run.has_more()) {
    reporter.begin_epoch();
    for (const auto& [x, y] : loader.epoch(loader.position().epoch)) {
      optimizer->zero_grad();
      const Tensor loss = common::forward_backward(model, x, y, loss_of, flags.accumulate);
      optimizer->step();
      if (flags.cosine_schedule) schedule.step();
      reporter.step(loss);
      if (!run.step(loss, x.size(0))) break;
    }
    if (run.was_stopped_mid_epoch()) break;
    reporter.end_training(run.losses());
    common::Evaluation test = common::evaluate(net, test_set, world, loss_of);
    if (flags.perplexity) test.scores = {std::exp(test.loss)};
    reporter.end_epoch(test);
    run.end_epoch();
  }
  if (run.was_stopped()) return reporter.stop();
  if (!flags.save.empty()) dist::save_weights(flags.save, net, world);
  reporter.finish();
}

}  // namespace

int main(int argc, char** argv) {
  return common::exit_code_of("token-trainer", [&] {
    TokenFlags flags;
    flags.epochs = 6;
    flags.batch_size = 16;
    flags.adamw = true;
    flags.adamw_lr = 0.5;

    common::CommandLine cli("token-trainer", "Learns which token follows which.");
    cli.add_number<std::int64_t>("--tokens", flags.tokens, 2, 1000, "Different tokens (8)");
    cli.add_switch("--loss-only", flags.perplexity, false, "Report no score but the loss");
    common::add_rank_flags(cli, flags);
    common::add_strategy_flags(cli, flags);
    common::add_training_flags(cli, flags);
    common::add_output_flags(cli, flags);
    if (!cli.parse(argc, argv)) return 0;
    common::finish_flags(cli, flags);
    return dist::run(flags.run, [&](dist::ProcessGroup& world) { train(flags, world); });
  });
}
