// The latency-bandwidth model of docs/strategies.md. `measure_step_times` checks it against runs on
// simulated links, and `predict_step_times` applies it to a hypothetical GPU cluster.

#include <chrono>
#include <cmath>
#include <cstdio>

#include "trainee.hpp"

namespace strategies {
namespace {

using namespace lockstep;

struct Link {
  const char* text;
  double latency;
  double bytes_per_second;

  double hop(double bytes) const { return latency + bytes / bytes_per_second; }
  /// Returns the time of a ring all-gather or reduce-scatter of `bytes` in total. An all-reduce
  /// takes twice as long.
  double ring(int ranks, double bytes) const { return (ranks - 1) * hop(bytes / ranks); }
};

/// The fraction of a step's compute time that is backward, during which transfers can overlap.
constexpr double kBackwardShare = 0.5;
/// The fraction that is forward, which only the transfers of fully sharded layers overlap.
constexpr double kForwardShare = 0.25;

/// Predicts the time of one step. `compute` is its time without any communication. `inner` links
/// the ranks within one replica, and `outer` links the replicas.
double predict(const Plan& plan, double compute, const Link& inner, const Link& outer) {
  const auto width = static_cast<double>(plan.width);
  const double layers = static_cast<double>(plan.layers) / plan.pipeline;
  const double weight = 4 * width * width / plan.tensor;
  const double activation = 4 * width * static_cast<double>(plan.rows) / plan.micro_batches;
  const auto each_layer = [&](double bytes) { return layers * outer.ring(plan.data, bytes); };

  double overlappable = 0;
  double hiding = kBackwardShare * compute;
  // Every step all-reduces the ranks' row counts, which costs only latency.
  double exposed = 2 * outer.ring(plan.data, 0);
  // One all-gather or reduce-scatter of every weight and every bias.
  const double sharded_pass = each_layer(weight) + each_layer(4 * width);
  switch (plan.shard) {
    case Shard::None: overlappable = 2 * each_layer(plan.compress ? weight / 2 : weight); break;
    case Shard::Optimizer:
      overlappable = sharded_pass;
      exposed += sharded_pass;
      break;
    case Shard::Full:
      // The first layer's all-gather and its reduce-scatter have nothing to overlap.
      exposed += 2 * sharded_pass / layers;
      overlappable = (2 * sharded_pass + each_layer(weight)) * (layers - 1) / layers;
      hiding += kForwardShare * compute;
  }

  // With tensor parallelism, each pair of layers all-reduces once in forward and once in backward.
  // The model's first pair skips the second, because its input needs no gradient.
  const double all_reduces = plan.pipeline > 1 ? layers : layers - 1;
  double per_micro_batch = all_reduces * 2 * inner.ring(plan.tensor, activation);
  if (plan.pipeline == 1)
    return compute + per_micro_batch + exposed + std::max(0.0, overlappable - hiding);

  // At each boundary between stages, a header and an activation go forward, and a header and a
  // gradient come back. Only the first micro-batch's way there and the last one's way back are
  // waited for in full.
  const double handover = inner.hop(0) + inner.hop(activation);
  const double filling = (plan.pipeline - 1) * (per_micro_batch + 2 * handover);
  // In between, a stage waits for each activation's header, or for the link if that is slower.
  const double busy = compute / (plan.micro_batches + plan.pipeline - 1) + per_micro_batch;
  per_micro_batch += std::max(inner.hop(0), handover - busy);
  const double sharing_the_loss = 4 * inner.ring(plan.pipeline, 0);
  return compute + plan.micro_batches * per_micro_batch + filling + sharing_the_loss + exposed +
         overlappable;
}

}  // namespace

double time_a_step(const Plan& plan, const char* link) {
  constexpr int kWarmUp = 2;
  constexpr int kSteps = 7;
  std::vector<double> seconds;
  dist::spawn({.ranks = plan.ranks(), .threads = 1, .link = link}, [&](dist::ProcessGroup& world) {
    // The small bucket size gives each layer its own bucket.
    Trainee trainee(plan, world, 0.25);
    for (int step = -kWarmUp; step < kSteps; ++step) {
      const auto start = std::chrono::steady_clock::now();
      trainee.step();
      if (world.rank() == 0 && step >= 0)
        seconds.push_back(
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  });
  std::ranges::sort(seconds);
  return seconds[kSteps / 2];
}

int measure_step_times() {
  constexpr double kTarget = 0.2;
  const std::vector<Link> links{{"1Gbit,50us", 50e-6, 1e9 / 8}, {"10Gbit,2ms", 2e-3, 1e10 / 8}};
  const std::vector<Plan> plans{
      {"DDP, 2 ranks", 2},
      {"DDP, 4 ranks", 4},
      {.name = "bf16 gradients, 2", .data = 2, .compress = true},
      {.name = "Sharded optimizer, 2", .data = 2, .shard = Shard::Optimizer},
      {.name = "Fully sharded, 2", .data = 2, .shard = Shard::Full},
      {.name = "Tensor-parallel, 2", .tensor = 2},
      {.name = "Pipeline, 2", .pipeline = 2},
      {"2 x 2 x 2", 2, 2, 2}};
  std::printf("| ms a step | No link |");
  for (const Link& link : links) std::printf(" %s: predicted | measured | error |", link.text);
  std::puts("\n|---|---|---|---|---|---|---|---|");
  double worst = 0;
  for (const Plan& shape : plans) {
    const Plan plan = shape.with_size(8, 512, std::int64_t{64} * shape.tensor * shape.pipeline);
    const double compute = time_a_step(plan, "");
    std::printf("| %s | %.0f |", plan.name, 1e3 * compute);
    for (const Link& link : links) {
      const double predicted = predict(plan, compute, link, link);
      const double measured = time_a_step(plan, link.text);
      worst = std::max(worst, std::abs(predicted / measured - 1));
      std::printf(" %.0f | %.0f | %+.0f%% |", 1e3 * predicted, 1e3 * measured,
                  100 * (predicted / measured - 1));
    }
    std::puts("");
  }
  std::printf("\nThe largest error is %.0f%%; the target is %.0f%%.\n", 100 * worst, 100 * kTarget);
  return worst <= kTarget ? 0 : 1;
}

int predict_step_times() {
  constexpr int kGpusInAHost = 8;
  constexpr int kLayers = 64;
  constexpr std::int64_t kWidth = 4096;
  constexpr std::int64_t kRowsPerGpu = 8192;
  constexpr double kFlops = 400e12;
  constexpr double kCompute = 6.0 * kLayers * kWidth * kWidth * kRowsPerGpu / kFlops;
  const Link within_host{"", 3e-6, 300e9};
  const Link between_hosts{"", 5e-6, 50e9};
  std::printf("One GPU computes for %.0f ms a step.\n\n", 1e3 * kCompute);
  std::puts("| Predicted ms a step | 8 GPUs | 64 | 1,024 |\n|---|---|---|---|");
  for (const Plan& shape :
       std::vector<Plan>{{"DDP"},
                         {.name = "bf16 gradients", .compress = true},
                         {.name = "Sharded optimizer", .shard = Shard::Optimizer},
                         {.name = "Fully sharded", .shard = Shard::Full},
                         {.name = "Tensor 8, the rest data", .tensor = kGpusInAHost},
                         {.name = "Pipeline 8, the rest data", .pipeline = kGpusInAHost}}) {
    std::printf("| %s |", shape.name);
    for (const int gpus : {8, 64, 1024}) {
      Plan plan = shape.with_size(kLayers, kWidth, kRowsPerGpu * shape.ranks());
      plan.data = gpus / shape.ranks();
      const double with_bubble =
          kCompute * (plan.micro_batches + plan.pipeline - 1) / plan.micro_batches;
      std::printf(" %.0f |", 1e3 * predict(plan, with_bubble, within_host,
                                           gpus > kGpusInAHost ? between_hosts : within_host));
    }
    std::puts("");
  }
  return 0;
}

}  // namespace strategies
