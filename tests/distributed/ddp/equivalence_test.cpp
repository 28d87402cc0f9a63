#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

enum class Way : std::uint8_t { Ddp, DdpWithTinyBuckets, Accumulated, Manual };

void manual_backward(nn::Sequential& net, const Tensor& loss, std::int64_t rows,
                     const dist::ProcessGroup& world) {
  loss.backward(full({}, rows));
  const double total_rows = world.sum(static_cast<double>(rows));
  for (const Tensor& parameter : net.parameters()) {
    world.all_reduce(parameter.grad());
    parameter.grad() /= total_rows;
  }
}

/// The run of `train` in reference/make_reference.py. Returns the weights,
/// or nothing in a process that is not rank 0.
StateDict train(int ranks, DType dtype, int steps, Way way) {
  const StateDict stored = reference("training");
  const data::TensorDataset dataset(stored.at("images").flatten(1).to(dtype) / 255,
                                    stored.at("labels"));
  StateDict result;
  on_ranks(ranks, [&](dist::ProcessGroup& world) {
    // The wrapper must bring the other ranks to rank 0's weights.
    manual_seed(way == Way::Manual ? 3 : 3 + world.rank());
    nn::Sequential net{nn::Linear(20, 16), nn::ReLU(), nn::Linear(16, 12), nn::ReLU(),
                       nn::Linear(12, 4)};
    net.to(dtype);
    net.to(world.device());
    std::optional<dist::DistributedDataParallel<nn::Sequential>> model;
    if (way != Way::Manual) {
      model.emplace(net, world,
                    dist::DataParallelOptions{.bucket_cap_mb = way == Way::Ddp ? 25.0 : 0.0});
    }
    const data::DataLoader loader(
        dataset, data::DistributedSampler(dataset.size(), ranks, world.rank(), {.seed = 3}),
        {.global_batch_size = 10, .device = world.device()});
    optim::SGD optimizer(net.parameters(), {.lr = 0.05, .momentum = 0.9});
    optim::CosineAnnealingLR schedule(optimizer, 20 * loader.size());

    const auto backward = [&](const Tensor& x, const Tensor& y, bool last) {
      const Tensor loss = cross_entropy(net(x), y);
      if (!model) return manual_backward(net, loss, x.size(0), world);
      const auto guard = model->no_sync(!last);
      model->backward(loss, x.size(0));
    };
    for (int epoch = 0, step = 0; step < steps; ++epoch) {
      for (const auto& [x, y] : loader.epoch(epoch)) {
        optimizer.zero_grad();
        const std::int64_t cut = way == Way::Accumulated ? 2 : 0;
        if (cut > 0) backward(x.slice(0, 0, cut), y.slice(0, 0, cut), false);
        backward(x.slice(0, cut), y.slice(0, cut), true);
        optimizer.step();
        schedule.step();
        for (const Tensor& parameter : net.parameters()) {
          const Tensor of_rank_0 = parameter.detach().clone();
          world.broadcast(of_rank_0);
          REQUIRE(equal(parameter, of_rank_0));
        }
        if (++step == steps) break;
      }
    }
    if (world.rank() == 0) result = net.state_dict();
  });
  return result;
}

void check_all_splits(DType dtype, int steps, double rounding) {
  std::vector<StateDict> results{section(reference("training"), to_string(dtype) + "/")};
  for (const int ranks : {1, 2, 3, 4, 8}) {
    for (const Way way : {Way::Ddp, Way::DdpWithTinyBuckets, Way::Accumulated, Way::Manual}) {
      INFO("ranks ", ranks, ", way ", static_cast<int>(way));
      const StateDict weights = train(ranks, dtype, steps, way);
      if (weights.empty() && ranks_are_processes()) continue;
      for (const StateDict& other : results) CHECK(gap(weights, other) <= rounding);
      results.push_back(weights);
    }
  }
}

}  // namespace

TEST_CASE("float32: any ranks, DDP or by hand, agree with PyTorch and each other after 10 steps") {
  check_all_splits(DType::Float32, 10, 1e-6);
}

TEST_CASE("float64: any ranks, DDP or by hand, agree with PyTorch and each other after 100 steps") {
  check_all_splits(DType::Float64, 100, 1e-10);
}

TEST_CASE("a rerun repeats its bits, and on the CPU whatever the buckets") {
  const StateDict first = train(3, DType::Float32, 20, Way::Ddp);
  const StateDict again = train(3, DType::Float32, 20, Way::Ddp);
  const StateDict tiny_buckets = train(3, DType::Float32, 20, Way::DdpWithTinyBuckets);
  if (first.empty() && ranks_are_processes()) return;
  CHECK(gap(again, first) == 0);
  // NCCL's order of addition depends on a buffer's size.
  if (device().is_cpu()) CHECK(gap(tiny_buckets, first) == 0);
}
