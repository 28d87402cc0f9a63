#include <cmath>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Trains on 12 samples in global batches of 5. The last batch has 2 rows, so a third rank gets
/// none.
StateDict train(int ranks, bool with_ignored_rows) {
  StateDict result;
  on_ranks(ranks, [&](dist::ProcessGroup& world) {
    manual_seed(1);
    const Tensor features = randn({12, 4}, {.dtype = DType::Float64});
    const Tensor labels = features.slice(1, 0, 3).argmax(1);
    if (with_ignored_rows) labels.slice(0, 1, 12, 2).fill_(-100);
    nn::Sequential net{nn::Linear(4, 6, {.bias = false}),
                       dist::SyncBatchNorm1d(6, world),
                       nn::Tanh(),
                       nn::Dropout(0.3),
                       nn::Linear(6, 5, {.bias = false}),
                       dist::SyncBatchNorm1d(5, world),
                       nn::Linear(5, 3)};
    net.to(DType::Float64);
    net.to(world.device());
    dist::DistributedDataParallel model(net, world, {.bucket_cap_mb = 0});
    optim::AdamW optimizer(net.parameters(), {.lr = 0.01});
    const data::DataLoader loader(data::TensorDataset(features, labels),
                                  data::DistributedSampler(12, ranks, world.rank()),
                                  {.global_batch_size = 5, .device = world.device()});
    dist::StepGraph step(world, [&](const Tensor& x, const Tensor& y) {
      optimizer.zero_grad();
      model.backward(cross_entropy(model(x), y), (y >= 0).sum());
      optim::clip_grad_norm_(net.parameters(), 0.5);
      optimizer.step();
    });
    for (int epoch = 0; epoch < 4; ++epoch) {
      for (const auto& [x, y] : loader.epoch(epoch)) {
        if (world.any((y >= 0).any().item() != 0)) step(x, y);
      }
    }
    if (world.rank() == 0) result = net.state_dict();
  });
  return result;
}

}  // namespace

TEST_CASE("synchronised batch norm, dropout and ignored rows on any ranks equal one rank") {
  for (const bool with_ignored_rows : {false, true}) {
    const StateDict alone = train(1, with_ignored_rows);
    for (const int ranks : {2, 3}) {
      const StateDict weights = train(ranks, with_ignored_rows);
      if (!weights.empty() || !ranks_are_processes()) CHECK(gap(weights, alone) <= 1e-10);
    }
  }
}

TEST_CASE("batch norm's running statistics end up equal on all ranks") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const Tensor x = here(tensor({0.0F, 2.0F}, {2, 1})) + 4 * world.rank();
    dist::SyncBatchNorm1d synced(1, world, {.device = world.device()});
    synced(x);
    CHECK(gap(cat({synced.running_mean, synced.running_var}), Numbers{0.3, 1.566667}) <= 1e-6);
    synced.eval();
    if (world.rank() == 0) synced(x);

    nn::BatchNorm1d own(1, {.device = world.device(), .sync = false});
    dist::DistributedDataParallel model(own, world);
    model(x).sum().backward();
    CHECK(own.running_mean.item() == doctest::Approx(0.1));
  });
}

TEST_CASE("ranks with one seed get different dropout masks, which together are one rank's") {
  manual_seed(7);
  const auto mask_of = [](int ranks, int rank) {
    const data::DataLoader loader(data::TensorDataset(ones({6, 2, 32})),
                                  data::DistributedSampler(6, ranks, rank),
                                  {.global_batch_size = 6, .device = device()});
    manual_seed(7);
    const auto batches = loader.epoch(0).begin();
    return dropout((*batches)[0].flatten(0, 1)).view({-1, 64});
  };
  Tensor alone;
  on_ranks(1, [&](dist::ProcessGroup&) { alone = mask_of(1, 0); });
  on_ranks(2, [&](dist::ProcessGroup& world) {
    manual_seed(7);
    const Tensor masks = world.all_gather(dropout(here(ones({1, 64}))));
    CHECK_FALSE(equal(masks[0], masks[1]));
    const Tensor interleaved =
        world.all_gather(mask_of(2, world.rank())).view({2, 3, 64}).transpose(0, 1).flatten(0, 1);
    if (world.rank() == 0) CHECK(equal(interleaved, alone));
  });
}

TEST_CASE("clipping sees the averaged gradient, and refuses one that is still a rank's own") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    nn::Linear net(2, 1, {.bias = false, .device = world.device()});
    dist::DistributedDataParallel model(net, world);
    const Tensor x = here(world.rank() == 0 ? tensor({6.0F, 0.0F}) : tensor({0.0F, 8.0F}));
    model(x).backward();
    CHECK(optim::clip_grad_norm_(net.parameters(), 1).item() == doctest::Approx(5));
    CHECK(gap(net.weight.grad(), Numbers{0.6, 0.8}) <= 1e-6);
    const auto guard = model.no_sync();
    model(x).backward();
    CHECK_ERROR(optim::clip_grad_norm_(net.parameters(), 1), "still this rank's own");
  });
}

TEST_CASE("bfloat16 tensors are reduced and gathered") {
  on_ranks(3, [](dist::ProcessGroup& world) {
    const Tensor x = here(tensor({1.5F, -2.0F}) * (world.rank() + 1)).to(DType::BFloat16);
    CHECK(values(world.all_gather(x)) == Numbers{1.5, -2, 3, -4, 4.5, -6});
    world.all_reduce(x);
    CHECK(values(x) == Numbers{9, -12});
  });
}

TEST_CASE("all ranks see one score, and so stop together") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::Mean accuracy;
    accuracy.add(world.rank() == 0 ? 46.0 / 50 : 43.0 / 50, 50);
    CHECK(accuracy.compute(world) == doctest::Approx(0.89));
  });
}

TEST_CASE("evaluation counts each sample once, and its predictions gather in the dataset's order") {
  for (const int ranks : {1, 2, 4}) {
    on_ranks(ranks, [](dist::ProcessGroup& world) {
      const data::DataLoader loader(
          data::TensorDataset(arange(5)),
          data::DistributedSampler(5, world.size(), world.rank(), {.shuffle = false}),
          {.batch_size = 1, .device = device()});
      dist::Mean accuracy;
      std::vector<Tensor> predictions;
      for (const auto& [x] : loader.epoch(0)) {
        accuracy.add((x == 0).to(DType::Float64).mean(), x.size(0));
        predictions.push_back(x * 10);
      }
      const Tensor all = zeros({5}, {.device = device()});
      all.slice(0, world.rank(), 5, world.size()).copy_(cat(predictions));
      world.all_reduce(all);
      CHECK(accuracy.compute(world) == 0.2);
      CHECK(values(all) == Numbers{0, 10, 20, 30, 40});
    });
  }
}
