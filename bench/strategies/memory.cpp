// Measures the peak tensor memory of each parallel strategy, from the allocator's counters.

#include <cstdio>

#include <unistd.h>

#include "trainee.hpp"

namespace strategies {
namespace {

using namespace lockstep;

constexpr int kRanks = 4;
constexpr int kLayers = 16;
constexpr std::int64_t kWidth = 1024;
constexpr std::int64_t kRowsPerRank = 32;
constexpr double kModelMb = kLayers * (kWidth + 1) * kWidth * 4 / 1e6;

/// Returns the highest peak of any rank since the last call, in MB.
double peak_mb(const dist::ProcessGroup& world) {
  const auto own = static_cast<double>(memory_stats().peak_allocated_bytes);
  const double most = world.all_gather(tensor({own})).max().item();
  reset_peak_memory_stats();
  return most / 1e6;
}

}  // namespace

int measure_memory() {
  struct Row {
    Plan plan;
    double target = 0;
  };
  const std::vector<Row> rows{
      {{"DDP", kRanks}},
      {{.name = "Sharded optimizer", .data = kRanks, .shard = Shard::Optimizer}, 0.65},
      {{.name = "Fully sharded", .data = kRanks, .shard = Shard::Full}, 0.4},
      {{.name = "Fully sharded, no overlap",
        .data = kRanks,
        .shard = Shard::Full,
        .overlap = false}},
      {{.name = "Tensor-parallel", .tensor = kRanks}},
      {{.name = "Pipeline", .pipeline = kRanks}},
      {{.name = "Pipeline, no overlap", .pipeline = kRanks, .overlap = false}}};
  // The ranks must be processes, because threads would share one allocator's counters.
  return dist::run({.ranks = kRanks, .device = DeviceType::CPU}, [&](dist::ProcessGroup& world) {
    const auto file =
        std::filesystem::temp_directory_path() / ("strategy-bench-" + std::to_string(getpid()));
    if (world.rank() == 0) {
      std::printf("The weights are %.0f MB.\n\n", kModelMb);
      std::puts(
          "| Peak MB a rank | Making it | Loading, saving | Training | Of DDP's | Target "
          "|\n|---|---|---|---|---|---|");
    }
    double of_ddp = 0;
    double previous = 0;
    bool met = true;
    for (const auto& [plan, target] : rows) {
      reset_peak_memory_stats();
      Trainee trainee(plan.with_size(kLayers, kWidth, kRowsPerRank * kRanks / plan.data), world);
      const double making = peak_mb(world);
      dist::save_weights(file, trainee.net, world);
      dist::load_weights(file, trainee.net, world);
      const double files = peak_mb(world);
      for (int step = 0; step < 2; ++step) trainee.step();
      const double training = peak_mb(world);

      if (of_ddp == 0) of_ddp = training;
      const bool holds_all = plan.data == kRanks && plan.shard != Shard::Full;
      met = met && (target == 0 || training <= target * of_ddp) &&
            (holds_all || std::max(making, files) < kModelMb);
      // The row before is the same plan with overlap, which may add 2.5 layers.
      met = met && (plan.overlap || previous - training <= 2.5 * kModelMb / kLayers);
      previous = training;
      if (world.rank() != 0) continue;
      std::filesystem::remove(file);
      std::printf("| %s | %.0f | %.0f | %.0f | %.2f |", plan.name, making, files, training,
                  training / of_ddp);
      target > 0 ? std::printf(" %.2f |\n", target) : std::printf(" |\n");
    }
    if (!met) throw Error("a target was missed, or a rank held a whole model that it need not");
  });
}

}  // namespace strategies
