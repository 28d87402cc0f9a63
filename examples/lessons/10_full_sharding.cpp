// Full sharding: gather a layer, use it, and let it go
//
// Trains one model with DDP and fully sharded, on a simulated slow link, and draws a step of each.

#include <cmath>

#include "lesson.hpp"
#include "timeline.hpp"

using namespace lesson;

constexpr int kRanks = 2;
constexpr int kLayers = 6;
constexpr int kWidth = 256;

/// Returns the same model each time. `wrap` is applied to each linear layer.
nn::Sequential build(const auto& wrap) {
  manual_seed(0);
  nn::Sequential model;
  for (int layer = 0; layer < kLayers; ++layer) {
    if (layer > 0) model.append(nn::Tanh());
    const int in = layer == 0 ? 16 : kWidth, out = layer == kLayers - 1 ? 4 : kWidth;
    model.append(wrap(nn::Linear(in, out, {.bias = false})));
  }
  return model;
}

struct Run {
  Tensor outputs;  // What the trained model makes of new rows.
  double weights_held;
  Timeline last_step;
};

template <class Optimizer>
Run train(const char* title, nn::Sequential net, const dist::ProcessGroup& world) {
  const TraceScope traced(title);
  constexpr bool kSharded = !std::is_same_v<Optimizer, optim::SGD>;
  dist::DistributedDataParallel model(net, world, {.bucket_cap_mb = 0.25, .sharded = kSharded});
  Optimizer optimizer(net.parameters(), {.lr = 0.1});
  std::vector<dist::TraceSpan> spans;
  for (int step = 0; step < 3; ++step) {
    const Batch batch = make_batch(4096, step).share_of(world);
    optimizer.zero_grad();
    world.barrier();
    const TraceScope traced_step("training step");
    const dist::Profiler profiler(world);
    model.backward(loss_on(batch, model), batch.x.size(0));
    optimizer.step();
    spans = profiler.collect();
  }
  const NoGradGuard no_grad;
  return {net(make_batch(8, 9).x), 1.0 * pack(net.parameters()).numel(), Timeline(spans)};
}

int main() {
  dist::spawn(
      {.ranks = kRanks, .threads = 1, .link = "500Mbit,50us"}, [](dist::ProcessGroup& world) {
        const auto sharded = [&](bool overlap) {
          return build([&](nn::Linear layer) {
            return dist::FullySharded(std::move(layer), world, {.overlap = overlap});
          });
        };
        using ShardedSgd = dist::ShardedOptimizer<optim::SGD>;
        const Run replicated =
            train<optim::SGD>("DDP", build([](nn::Linear layer) { return layer; }), world);
        const Run plain = train<ShardedSgd>("Fully sharded", sharded(false), world);
        const Run overlapped =
            train<ShardedSgd>("Fully sharded, with overlap", sharded(true), world);
        if (world.rank() != 0) return;

        std::printf("One step over %s.\n", world.backend().c_str());
        std::printf("f forward   b backward   o optimizer   . waiting\n");
        std::printf("# all-reduce   G all-gather   R reduce-scatter\n\n");
        const double scale = std::max({replicated.last_step.seconds(), plain.last_step.seconds(),
                                       overlapped.last_step.seconds()});
        replicated.last_step.print("DDP", scale);
        plain.last_step.print("Fully sharded", scale);
        overlapped.last_step.print("Fully sharded, with overlap", scale);

        claim(std::abs(plain.weights_held * kRanks / replicated.weights_held - 1) < 0.01,
              "between steps, a rank holds 1/N of the weights");
        // The wrapper's own bookkeeping is in both steps, so it drops out of the difference.
        claim(plain.last_step.count("all_gather") - replicated.last_step.count("all_gather") ==
                  2 * kLayers - 1,
              "each weight is gathered for forward, and all but the first again for backward");
        claim(plain.last_step.count("reduce_scatter") == kLayers,
              "each gradient is reduce-scattered once");
        claim(distance(plain.outputs, replicated.outputs) < kRounding,
              "the model learns what DDP's does");
        claim(equal(plain.outputs, overlapped.outputs),
              "overlap does not change a bit of the result");
      });
  return exit_code;
}
