#include "steps.hpp"

#include <lockstep/lockstep.hpp>

namespace common {
namespace {

using namespace lockstep;

template <class Plain, class Options>
std::unique_ptr<optim::Optimizer> plain_or_sharded(const Flags& flags, const nn::Module& net,
                                                   const Options& options) {
  if (flags.shard == Sharding::None) return std::make_unique<Plain>(net.parameters(), options);
  return std::make_unique<dist::ShardedOptimizer<Plain>>(net.parameters(), options);
}

}  // namespace

ParallelModel make_parallel(const Flags& flags, nn::Layer& net,
                            const dist::ProcessGroup& replicas) {
  return ParallelModel(net, replicas,
                       {.sharded = flags.shard != Sharding::None,
                        .comm_hook = flags.compress ? dist::bf16_compress_hook : nullptr});
}

std::unique_ptr<optim::Optimizer> make_optimizer(const Flags& flags, const nn::Module& net) {
  if (flags.adamw)
    return plain_or_sharded<optim::AdamW>(
        flags, net, optim::AdamWOptions{.lr = flags.lr(), .weight_decay = flags.decay()});
  return plain_or_sharded<optim::SGD>(
      flags, net,
      optim::SGDOptions{
          .lr = flags.lr(), .momentum = flags.momentum, .weight_decay = flags.decay()});
}

Tensor forward_backward(ParallelModel& model, const Tensor& x, const Tensor& y,
                        const Criterion& loss_of, std::int64_t micro_batches) {
  Tensor mean;
  for (std::int64_t i = 0; i < micro_batches; ++i) {
    const data::MicroBatch part(x.size(0), i, micro_batches);
    const auto guard = model.no_sync(!part.is_last());
    const Tensor loss = loss_of(model(part.of(x)), part.of(y));
    model.backward(loss, part.rows());
    if (micro_batches == 1) return loss;
    // The mean loss of a micro-batch without rows is NaN, so it must not be added.
    const Tensor share = loss.detach() * part.rows() / x.size(0);
    if (i == 0 || part.rows() > 0) mean = i == 0 ? share : mean + share;
  }
  return mean;
}

Evaluation evaluate(nn::Layer& net, const data::Dataset<2>& test,
                    const dist::ProcessGroup& replicas, const Criterion& loss_of,
                    const std::vector<Criterion>& scores, std::int64_t batch_size) {
  const NoGradGuard no_grad;
  data::DistributedSampler sampler(test.size(), replicas.size(), replicas.rank(),
                                   {.shuffle = false});
  // A loader shares ownership of its data set. This one ends before `test` does, so a pointer that
  // deletes nothing is enough.
  const std::shared_ptr<const data::Dataset<2>> borrowed(&test, [](const auto* /*data*/) {});
  const data::DataLoader<2> loader(borrowed, sampler,
                                   {.batch_size = batch_size, .device = replicas.device()});
  dist::Mean loss;
  std::vector<dist::Mean> means(scores.size());
  net.eval();
  for (const auto& [x, y] : loader.epoch(0)) {
    const Tensor outputs = net(x);
    loss.add(loss_of(outputs, y), x.size(0));
    for (std::size_t i = 0; i < scores.size(); ++i) means[i].add(scores[i](outputs, y), x.size(0));
  }
  net.train();

  Evaluation result;
  result.samples = static_cast<std::int64_t>(replicas.sum(loss.count()));
  result.loss = loss.compute(replicas);
  for (dist::Mean& mean : means) result.scores.push_back(mean.compute(replicas));
  return result;
}

}  // namespace common
