// When all-reduce is the bottleneck: batch size, accumulation, compression
//
// Trains on the same rows in four ways, over a link that is far too slow for the model.

#include <chrono>
#include <cmath>
#include <string>

#include "lesson.hpp"

using namespace lesson;

constexpr int kRows = 2048;
constexpr int kRanks = 2;
constexpr int kMegabits = 100;

struct Plan {
  int rows = 32;   // The rows in one forward and backward pass on one rank.
  int passes = 1;  // The passes before each all-reduce and step.
  DType wire = DType::Float32;
};

struct Result {
  Tensor weights;
  double bytes = 0, link_seconds = 0, loss = 0;
};

Result train(const char* title, const Plan& plan, const dist::ProcessGroup& world) {
  nn::Sequential model = make_model(256, 2);
  optim::SGD optimizer(model.parameters(), {.lr = 0.2});
  const Batch mine = make_batch(kRows, 0).share_of(world);
  const std::vector<Tensor> xs = mine.x.split(plan.rows), ys = mine.y.split(plan.rows);
  Result result;
  int steps = 0;

  const dist::Profiler profiler(world);
  const auto start = std::chrono::steady_clock::now();
  for (int pass = 0; pass < std::ssize(xs); ++pass) {
    (loss_on({xs[pass], ys[pass]}, model) / plan.passes).backward();  // Adds to the gradients.
    if ((pass + 1) % plan.passes != 0) continue;

    const std::vector<Tensor> gradients = gradients_of(model.parameters());
    const Tensor message = pack(gradients).to(plan.wire);
    world.all_reduce(message, dist::ReduceOp::Avg);
    unpack(message, gradients);
    optimizer.step();
    optimizer.zero_grad();

    ++steps;
    result.bytes += static_cast<double>(message.numel()) * (plan.wire == DType::BFloat16 ? 2 : 4);
  }
  const std::chrono::duration<double> total = std::chrono::steady_clock::now() - start;
  for (const dist::TraceSpan& span : profiler.collect()) {
    if (span.rank == 0 && span.name == "all_reduce") result.link_seconds += span.duration;
  }

  result.weights = pack(model.parameters());
  result.loss = loss_on(make_batch(512, 1), model).item();
  if (world.rank() == 0) {
    std::printf("%-20s %5d %10.1f %10.0f %9.0f %10.4f\n", title, steps, result.bytes / 1e6,
                1e3 * result.link_seconds, 1e3 * total.count(), result.loss);
  }
  return result;
}

int main() {
  const std::string link = std::to_string(kMegabits) + "Mbit,50us";
  dist::spawn({.ranks = kRanks, .threads = 1, .link = link}, [](dist::ProcessGroup& world) {
    if (world.rank() == 0) {
      std::printf("One epoch of %d rows over %s.\n\n", kRows, world.backend().c_str());
      std::printf("                     steps  megabytes  ms on link  ms in all  test loss\n");
    }
    const Result small = train("32 rows", {}, world);
    const Result large = train("128 rows", {.rows = 128}, world);
    const Result accumulated = train("4 passes of 32 rows", {.passes = 4}, world);
    const Result compressed = train("32 rows, bfloat16", {.wire = DType::BFloat16}, world);
    if (world.rank() != 0) return;

    std::printf("\n");
    const double bits_sent = 8 * small.bytes * 2 * (kRanks - 1) / kRanks;  // As in lesson 5's ring.
    claim(small.link_seconds >= bits_sent / (kMegabits * 1e6),
          "however fast the ranks compute, an epoch takes at least its bytes over the bandwidth");
    claim(large.bytes == small.bytes / 4, "4 times the batch sends a quarter of the bytes");
    claim(large.loss > small.loss, "but it takes fewer steps, and here it learns less");
    claim(accumulated.bytes == large.bytes &&
              distance(accumulated.weights, large.weights) < kRounding,
          "accumulation is the large batch, computed a piece at a time");
    claim(compressed.bytes == small.bytes / 2 && !equal(compressed.weights, small.weights) &&
              std::abs(compressed.loss / small.loss - 1) < 0.05,
          "bfloat16 halves the bytes; the weights differ, and the loss is within 5%");
  });
  return exit_code;
}
