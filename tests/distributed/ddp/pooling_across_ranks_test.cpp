// Pooling, padding and interpolation under data parallelism, in a graph, and on split features.

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// A net for rows of 4 numbers, which sees its hidden features as small images.
struct PoolingNet : nn::Module {
  Tensor forward(const Tensor& x) {
    Tensor images = first(x).view({x.size(0), 3, 3, 2}).permute({0, 3, 1, 2});
    images = max_pool2d(images.pad({2, 1}, {PadMode::Reflect}), 2, {.stride = 1});
    images = interpolate(images, {.size = 3, .mode = InterpolateMode::Bilinear});
    images = avg_pool2d(images.pad({0, 1, 1, 0}, {.value = 1}), 2);
    return last(images.flatten(1));
  }

  nn::Linear& first = add_module("first", nn::Linear(4, 18));
  nn::Linear& last = add_module("last", nn::Linear(8, 3));
};

/// Trains for 3 epochs. On two ranks, one has no rows in each epoch's last batch.
StateDict train_pooling_net(dist::ProcessGroup& world, bool use_graph) {
  manual_seed(2);
  PoolingNet net;
  net.to(device());
  dist::DistributedDataParallel<PoolingNet> model{net, world};
  optim::SGD optimizer{net.parameters(), {.lr = 0.1}};
  const Tensor features = randn({13, 4});
  const data::DataLoader loader(data::TensorDataset(features, features.slice(1, 0, 3).argmax(1)),
                                data::DistributedSampler(13, world.size(), world.rank()),
                                {.global_batch_size = 4, .device = device()});
  dist::StepGraph step(world,
                       [&](const Tensor& x, const Tensor& y) {
                         optimizer.zero_grad();
                         Tensor loss = cross_entropy(model(x), y);
                         model.backward(loss, x.size(0));
                         optimizer.step();
                         return loss;
                       },
                       {use_graph});
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const auto& [x, y] : loader.epoch(epoch)) step(x, y);
  }
  CHECK((step.replays() > 0) == (use_graph && !device().is_cpu()));
  StateDict weights;
  for (const auto& [name, value] : net.state_dict()) weights.insert(name, value.to(Device::cpu()));
  return weights;
}

}  // namespace

TEST_CASE("a net that pools trains alike on one and two ranks, and in a graph") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    dist::ProcessGroup alone = world.split(world.rank());
    const StateDict eager = train_pooling_net(world, false);
    CHECK(gap(eager, train_pooling_net(alone, false)) <= 1e-6);
    CHECK(gap(eager, train_pooling_net(world, true)) == 0);
  });
}

TEST_CASE("images may be split over the ranks by channels, but not by rows") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    dist::ColumnParallelLinear column(nn::Linear(here(ones({16, 1}))), mesh);
    const Tensor features = column(here(ones({1, 1})));

    const Tensor channels = features.view({1, 2, 2, 2}).pad({1, 1}, {.value = 1});
    const Tensor pooled = max_pool2d(interpolate(channels, {.scale_factor = 2}), {4, 8});
    CHECK(values(pooled.softmax(1)) == Numbers{0.25, 0.25});  // There are 4 channels in all.

    const Tensor rows = features.view({1, 2, 4});
    CHECK_ERROR(avg_pool2d(rows, 2), "[avg_pool2d] the height or width is split over the ranks");
    CHECK_ERROR(rows.pad({0, 0, 1, 1}), "[pad] dimension 1 is split over the ranks");
  });
}
