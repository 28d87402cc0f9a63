// Data parallelism with DistributedDataParallel, a sampler and a loader.
// Run it alone, or with LOCKSTEP_RANKS=3. The losses are the same.

#include <iostream>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

namespace {

struct Net : nn::Module {
  nn::Linear& fc1 = add_module("fc1", nn::Linear(20, 64));
  nn::Linear& fc2 = add_module("fc2", nn::Linear(64, 4, {.bias = false}));
  Tensor scale = add_parameter("scale", ones({1}));

  Tensor forward(const Tensor& x) { return fc2(relu(fc1(x))) * scale; }
};

}  // namespace

int main() {
  // Each rank is a process that runs this function, with its own copy of the model.
  return dist::run([](dist::ProcessGroup& world) {
    manual_seed(0);
    const Tensor features = randn({1000, 20});
    const Tensor labels = features.slice(1, 0, 4).argmax(1);

    Net net;
    net.to(world.device());
    dist::DistributedDataParallel model(net, world);
    optim::SGD opt(net.parameters(), {.lr = 0.05, .momentum = 0.9});

    // The loader gives each rank its share of every batch of 64. The shares may differ in size.
    data::TensorDataset dataset(features, labels);
    data::DistributedSampler sampler(dataset.size(), world.size(), world.rank());
    data::DataLoader loader(dataset, sampler, {.global_batch_size = 64, .device = world.device()});
    for (int epoch = 0; epoch < 5; ++epoch) {
      dist::Mean epoch_loss;
      for (const auto& [x, y] : loader.epoch(epoch)) {
        opt.zero_grad();
        Tensor loss = cross_entropy(model(x), y);
        // After this call, every rank has the gradient of the mean loss over the whole batch.
        model.backward(loss, x.size(0));
        opt.step();
        epoch_loss.add(loss, x.size(0));
      }
      const double mean_loss = epoch_loss.compute(world);
      if (world.rank() == 0) std::cout << "epoch " << epoch << ": loss " << mean_loss << '\n';
    }
  });
}
