// Times a fully sharded or a pipelined step on two ranks, and counts the bytes that it sends.

#include <cstdio>

#include "trainee.hpp"

namespace strategies {

int measure_overlap(bool is_pipeline, bool overlap, const char* link) {
  constexpr int kLayers = 8;
  constexpr std::int64_t kWidth = 512;
  constexpr std::int64_t kRowsPerRank = 1024;
  const Plan shape = is_pipeline ? Plan{.name = "Pipeline", .pipeline = 2}
                                 : Plan{.name = "Fully sharded", .data = 2, .shard = Shard::Full};
  Plan plan = shape.with_size(kLayers, kWidth, kRowsPerRank * shape.pipeline);
  plan.overlap = overlap;

  // Nothing can be computed before a step's first transfer, or after its last.
  double each = 0;
  double all = 0;
  if (is_pipeline) {
    // Each micro-batch sends an activation forward, and a gradient back.
    each = 4.0 * kWidth * static_cast<double>(plan.rows) / plan.micro_batches;
    all = 2 * plan.micro_batches * each;
  } else {
    // A rank sends half of each layer for forward, and half of its gradient. For backward, it sends
    // half of each weight but the first.
    const double weight = 4.0 * kWidth * kWidth / 2;
    each = weight + 4.0 * kWidth / 2;
    all = 2 * kLayers * each + (kLayers - 1) * weight;
  }
  std::printf("%.6f %.0f %.0f\n", time_a_step(plan, link), all, all - 2 * each);
  return 0;
}

}  // namespace strategies
