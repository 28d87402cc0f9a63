// Convolutional networks on several ranks compute what they compute on one.

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

struct ConvolutionRun {
  DType dtype = DType::Float64;
  bool sharded = false;
  bool graph = false;
};

/// Trains for an epoch, and returns the weights. Six batches have 3 images and the last has 1, so
/// on two ranks they are uneven, and the last leaves one rank with none.
StateDict train_convolutions(const dist::ProcessGroup& world, const ConvolutionRun& run) {
  manual_seed(2);
  nn::Sequential net;
  const auto append = [&]<class Layer>(Layer layer) {
    layer.to(device());
    layer.to(run.dtype);
    if (run.sharded) {
      net.append(dist::FullySharded(std::move(layer), world));
    } else {
      net.append(std::move(layer));
    }
  };
  append(nn::Conv2d(1, 4, 3, {.stride = 2, .padding = 1}));
  net.append(nn::Tanh());
  append(nn::ConvTranspose2d(4, 2, 2, {.groups = 2}));
  net.append(nn::Flatten(2));
  append(nn::Conv1d(2, 3, 9));
  net.append(nn::Flatten());

  const Tensor images = randn({19, 1, 4, 4}).to(run.dtype);
  const data::DataLoader loader(data::TensorDataset(images, randint(0, 3, {19})),
                                data::DistributedSampler(19, world.size(), world.rank()),
                                {.global_batch_size = 3, .device = device()});
  dist::DistributedDataParallel model(net, world, {.sharded = run.sharded});
  optim::SGD optimizer(net.parameters(), {.lr = 0.1});
  dist::StepGraph step(world,
                       [&](const Tensor& x, const Tensor& y) {
                         optimizer.zero_grad();
                         Tensor loss = cross_entropy(model(x), y);
                         model.backward(loss, x.size(0));
                         optimizer.step();
                         return loss;
                       },
                       {run.graph});
  for (const auto& [x, y] : loader.epoch(0)) step(x, y);
  if (run.graph && !device().is_cpu()) CHECK(step.replays() >= 2);
  return dist::gather_state_dict(net.state_dict());
}

}  // namespace

TEST_CASE("convolutions on two ranks, replicated or sharded, learn what they learn on one") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::ProcessGroup alone = world.split(world.rank());
    for (const DType dtype : {DType::Float64, DType::Float32}) {
      const StateDict expected = train_convolutions(alone, {dtype});
      const double rounding = dtype == DType::Float64 ? 1e-13 : 1e-6;
      CHECK(gap(train_convolutions(world, {dtype}), expected) <= rounding);
      CHECK(gap(train_convolutions(world, {.dtype = dtype, .sharded = true}), expected) <=
            rounding);
    }
  });
}

TEST_CASE("replaying a step with convolutions changes no bit") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    for (const DType dtype : {DType::Float64, DType::Float32}) {
      CHECK(gap(train_convolutions(world, {.dtype = dtype, .graph = true}),
                train_convolutions(world, {dtype})) == 0);
    }
  });
}

TEST_CASE("a convolution of split features is whole only after the right collective") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    manual_seed(0);
    nn::Linear whole(1, 4, {.device = device(), .dtype = DType::Float64});
    const Tensor x = variable({1, 2, 3}, {1, 3, 1});
    const Tensor features = whole(x).detach();
    dist::ColumnParallelLinear split(whole, mesh);
    const Tensor w = here(randn({2, 4, 2}).to(DType::Float64));

    // Each rank has half of the channels, so its result is one term of a sum.
    const Tensor term =
        conv1d(split(x).transpose(1, 2), w.slice(1, 2 * world.rank(), 2 * world.rank() + 2));
    CHECK_ERROR(square(term).sum().backward(), "conv1d");
    const Tensor sum = dist::differentiable::all_reduce(term, mesh.tensor());
    CHECK(gap(sum, conv1d(features.transpose(1, 2), w)) <= 1e-13);
    sum.sum().backward();

    // Each rank has half of the positions, and lacks their neighbours on the other rank.
    const Tensor halves = conv1d(split(x), here(ones({3, 3, 3}).to(DType::Float64)), {}, {1, 1});
    CHECK_ERROR(dist::differentiable::all_gather(halves, -1, mesh.tensor()), "conv1d");
  });
}
