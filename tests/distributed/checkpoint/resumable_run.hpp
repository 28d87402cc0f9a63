#pragma once

#include "support/support.hpp"

namespace test {

/// A small training run, on 12 samples in global batches of 4. It uses every kind of state that a
/// checkpoint must restore.
struct ResumableRun {
  ResumableRun(const lockstep::dist::ProcessGroup& group, const std::string& folder,
               std::int64_t hidden = 5)
      : world(group), net(make_net(hidden, group.device())), checkpoint(folder, group) {
    checkpoint.track("model", model);
    checkpoint.track("optimizer", optimizer);
    checkpoint.track("schedule", schedule);
    checkpoint.track("loader", loader);
    checkpoint.track("steps", steps);
    checkpoint.track("own_sum", own_sum);
  }

  static lockstep::nn::Sequential make_net(std::int64_t hidden, lockstep::Device device) {
    using namespace lockstep;
    manual_seed(1);
    nn::Sequential made{nn::Linear(1, hidden), nn::Tanh(), nn::Dropout(0.25),
                        nn::Linear(hidden, 1)};
    made.to(DType::Float64);
    made.to(device);
    return made;
  }

  /// Trains until step `last_step` or the end of the third epoch, whichever comes first.
  void train(std::int64_t last_step = INT64_MAX) {
    using namespace lockstep;
    for (auto epoch = loader.position().epoch; epoch < 3; ++epoch) {
      for (const auto& [x] : loader.epoch(epoch)) {
        optimizer.zero_grad();
        model.backward(mse_loss(model(x / 12), sin(x) + rand({}) / 10), x.size(0));
        optimizer.step();
        schedule.step();
        own_sum += x.sum();
        for (const double sample : values(world.all_gather(x))) seen.push_back(sample);
        if (++steps == last_step) return;
      }
    }
  }

  lockstep::dist::ProcessGroup world;
  lockstep::nn::Sequential net;
  lockstep::dist::DistributedDataParallel<lockstep::nn::Sequential> model{net, world};
  lockstep::optim::AdamW optimizer{net.parameters(), {.lr = 0.05}};
  lockstep::optim::CosineAnnealingLR schedule{optimizer, 9};
  lockstep::data::DataLoader<1> loader{
      lockstep::data::TensorDataset(
          lockstep::arange(12, {.dtype = lockstep::DType::Float64}).unsqueeze(1)),
      lockstep::data::DistributedSampler(12, world.size(), world.rank()),
      {.global_batch_size = 4, .device = world.device(), .num_workers = 1}};
  std::int64_t steps = 0;
  lockstep::Tensor own_sum = lockstep::zeros({}, {.device = world.device()});
  Numbers seen;
  lockstep::dist::Checkpoint checkpoint;
};

}  // namespace test
