#include "support/image_layouts.hpp"
#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Has a parameter before its batch norm, whose gradient therefore depends on all ranks' images.
struct NormedImages : nn::Layer {
  Tensor forward(const Tensor& input) override {
    const Tensor h = group(as_if_convolved(input));
    return rms(tanh(batch(h) + h).flatten(1));
  }

  nn::GroupNorm& group = add_module("group", nn::GroupNorm(2, 4));
  nn::BatchNorm2d& batch = add_module("batch", nn::BatchNorm2d(4));
  nn::RMSNorm& rms = add_module("rms", nn::RMSNorm(16));
};

enum class NormTraining : std::uint8_t { Eager, Graph, Sharded, Recomputed };

/// Trains on 36 images in global batches of 5. So the shares are uneven, and then all but one
/// empty.
StateDict train_normed_images(int ranks, NormTraining how) {
  StateDict result;
  on_ranks(ranks, [&](dist::ProcessGroup& world) {
    manual_seed(1);
    const Tensor images = randn({36, 4, 2, 2}, {.dtype = DType::Float64});
    NormedImages layers;
    layers.to(DType::Float64);
    layers.to(world.device());
    nn::Sequential net;
    if (how == NormTraining::Sharded) {
      net.append(dist::FullySharded(std::move(layers), world));
    } else {
      net.append(std::move(layers));
    }
    dist::DistributedDataParallel model(net, world, {.sharded = how == NormTraining::Sharded});
    optim::SGD optimizer(net.parameters(), {.lr = 0.1});
    const data::DataLoader loader(data::TensorDataset(images, randint(0, 16, {36})),
                                  data::DistributedSampler(36, ranks, world.rank()),
                                  {.global_batch_size = 5, .device = world.device()});
    const auto train = [&](const Tensor& x, const Tensor& y) {
      optimizer.zero_grad();
      const auto forward = [&](const Tensor& input) { return model(input); };
      const Tensor logits = how == NormTraining::Recomputed ? recompute(forward, x) : forward(x);
      model.backward(cross_entropy(logits, y), x.size(0));
      optimizer.step();
    };
    dist::StepGraph step(world, train, {.enabled = how == NormTraining::Graph});
    for (const auto& [x, y] : loader.epoch(0)) step(x, y);
    if (how == NormTraining::Graph && !device().is_cpu()) {
      INFO(step.obstacle());
      CHECK(step.replays() > 0);
    }
    const StateDict whole = dist::gather_state_dict(net.state_dict());
    if (world.rank() == 0) result = whole;
  });
  return result;
}

}  // namespace

TEST_CASE("image norms train on any ranks as on one: eager, captured, sharded, recomputed") {
  const StateDict alone = train_normed_images(1, NormTraining::Eager);
  for (const auto& [ranks, how] : {std::pair{3, NormTraining::Eager},
                                   {2, NormTraining::Graph},
                                   {2, NormTraining::Sharded},
                                   {2, NormTraining::Recomputed}}) {
    const StateDict weights = train_normed_images(ranks, how);
    if (weights.empty() && ranks_are_processes()) continue;
    CHECK(gap(weights, alone) <= 1e-10);
    CHECK(weights.at("0.batch.num_batches_tracked").item() == 8);
  }
}

TEST_CASE("SyncBatchNorm2d needs no wrapper, and keeps the variance beside a large mean") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const nn::BatchNormOptions options{.device = world.device(), .dtype = DType::Float64};
    const Tensor all = here(arange(24)).view({3, 2, 2, 2}).to(DType::Float64);
    const auto own = [&](const Tensor& x) {
      return world.rank() == 0 ? x.slice(0, 0, 1) : x.slice(0, 1);
    };
    nn::BatchNorm2d alone(2, options);
    dist::SyncBatchNorm2d synced(2, world, options);
    CHECK(gap(synced(own(all) + 1e12), own(alone(all))) <= 1e-12);
    CHECK(gap(synced.running_var, alone.running_var) <= 1e-12);
  });
}

TEST_CASE("a norm over split features is an error, unless each feature has its own statistics") {
  on_ranks(2, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.tensor = 2});
    const auto losses = [&](const auto& norm) {
      manual_seed(0);
      dist::ColumnParallelLinear column(nn::Linear(2, 4, {.device = device()}), mesh);
      dist::RowParallelLinear row(nn::Linear(4, 2, {.device = device()}), mesh);
      Tensor loss = square(row(norm(column(here(randn({3, 2})))))).sum();
      loss.backward();
      return loss;
    };
    CHECK_ERROR(losses([](const Tensor& h) { return rms_norm(h, {2}); }), "but rms_norm combined");
    CHECK_ERROR(losses([](const Tensor& h) { return group_norm(h, 1); }),
                "but group_norm combined");
    nn::BatchNorm1d batch(2, {.affine = false, .device = device()});
    const auto plainly = [](const Tensor& h) {
      return (h - h.mean(0)) / sqrt(square(h - h.mean(0)).mean(0) + 1e-5);
    };
    CHECK(gap(losses([&](const Tensor& h) { return batch(h); }), losses(plainly)) <= 1e-5);
  });
}
