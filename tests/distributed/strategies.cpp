#include "distributed/strategies.hpp"

namespace test {

using namespace lockstep;

namespace {

dist::Pipeline make_net(const dist::DeviceMesh& mesh, const Strategy& strategy,
                        const Recipe& recipe) {
  manual_seed(recipe.seed);
  dist::Pipeline net(mesh);
  const int linears = static_cast<int>(recipe.widths.size()) - 1;
  for (int i = 0; i < linears; ++i) {
    const int stage = i * strategy.pipeline / linears;
    const auto append = [&](auto layer) {
      if (strategy.shard == Shard::Full) {
        net.append(dist::FullySharded(std::move(layer), mesh.data()), stage);
      } else {
        net.append(std::move(layer), stage);
      }
    };
    const bool by_columns = strategy.tensor > 1 && i % 2 == 0;
    nn::Linear whole(recipe.widths[i], recipe.widths[i + 1]);
    if (strategy.tensor == 1) {
      append(std::move(whole));
    } else if (by_columns) {
      append(dist::ColumnParallelLinear(whole, mesh, {.gather_output = i + 1 == linears}));
    } else {
      append(dist::RowParallelLinear(whole, mesh));
    }
    if (i + 1 == linears) break;
    net.append(nn::ReLU(), stage);
    if (recipe.dropout > 0 && by_columns)
      net.append(dist::SplitDropout(recipe.dropout, recipe.widths[i + 1], mesh), stage);
    if (recipe.dropout > 0 && !by_columns) net.append(nn::Dropout(recipe.dropout), stage);
  }
  net.to(recipe.dtype);
  net.to(mesh.world().device());
  return net;
}

template <class Plain, class Options>
std::unique_ptr<optim::Optimizer> make_optimizer(const nn::Module& net, Shard shard,
                                                 const Options& options) {
  if (shard == Shard::None) return std::make_unique<Plain>(net.parameters(), options);
  return std::make_unique<dist::ShardedOptimizer<Plain>>(net.parameters(), options);
}

}  // namespace

StrategyRun::StrategyRun(const dist::ProcessGroup& world, const Strategy& strategy,
                         const Recipe& recipe)
    : mesh(world, {.tensor = strategy.tensor, .pipeline = strategy.pipeline}),
      net(make_net(mesh, strategy, recipe)),
      strategy_(strategy),
      recipe_(recipe),
      inputs_(stored_.at("images").flatten(1).to(recipe.dtype) / 255),
      model_(net, mesh.data(),
             {.sharded = strategy.shard != Shard::None,
              .comm_hook = strategy.compress ? dist::bf16_compress_hook : nullptr}),
      loader_(data::TensorDataset(inputs_, stored_.at("labels")),
              data::DistributedSampler(inputs_.size(0), mesh.data().size(), mesh.data().rank(),
                                       {.seed = 3}),
              {.global_batch_size = 10, .device = world.device()}) {
  optimizer =
      recipe.adamw
          ? make_optimizer<optim::AdamW>(net, strategy.shard, optim::AdamWOptions{.lr = 0.01})
          : make_optimizer<optim::SGD>(net, strategy.shard,
                                       optim::SGDOptions{.lr = 0.05, .momentum = 0.9});
  schedule_.emplace(*optimizer, 20 * loader_.size());
}

Tensor StrategyRun::backward(const Tensor& x, const Tensor& y) {
  const auto loss_of = [](const Tensor& outputs, const Tensor& labels) {
    return cross_entropy(outputs, labels);
  };
  if (strategy_.pipeline > 1)
    return net.forward_backward(model_, x, y, loss_of, {.micro_batches = strategy_.micro_batches});
  Tensor total = here(zeros({}, {.dtype = DType::Float64}));
  for (int i = 0; i < strategy_.micro_batches; ++i) {
    const data::MicroBatch part(x.size(0), i, strategy_.micro_batches);
    const auto guard = model_.no_sync(!part.is_last());
    const Tensor loss = loss_of(model_(part.of(x)), part.of(y));
    model_.backward(loss, part.rows());
    if (part.rows() > 0) total += loss.detach() * part.rows();
  }
  return total / x.size(0);
}

void StrategyRun::train(std::int64_t last_step) {
  while (steps_ < last_step) {
    for (const auto& [x, y] : loader_.epoch(loader_.position().epoch)) {
      optimizer->zero_grad();
      dist::Mean loss;
      loss.add(backward(x, y), x.size(0));
      losses.push_back(loss.compute(mesh.data()));
      if (recipe_.max_norm > 0) optim::clip_grad_norm_(net.parameters(), recipe_.max_norm);
      optimizer->step();
      schedule_->step();
      if (++steps_ == last_step) break;
    }
  }
}

dist::Checkpoint StrategyRun::checkpoint(const std::string& folder) {
  dist::Checkpoint checkpoint(folder, mesh.world());
  checkpoint.track("model", net);
  checkpoint.track("optimizer", *optimizer);
  checkpoint.track("schedule", *schedule_);
  checkpoint.track("loader", loader_);
  checkpoint.track("steps", steps_);
  return checkpoint;
}

Tensor StrategyRun::outputs() {
  const NoGradGuard no_grad;
  net.eval();
  Tensor result = net(here(inputs_));
  net.train();
  return result;
}

}  // namespace test
