// The jobs on simulated GPUs that jobs_test.cpp starts. The first argument names one.

#include <csignal>
#include <cstdio>
#include <map>

#include <lockstep/lockstep.hpp>

#include "simulator.hpp"

using namespace lockstep;
using dist::ProcessGroup;

namespace {

/// The default MLP's step, counted after a warm-up.
void count_a_step(ProcessGroup& world, bool captured) {
  nn::Sequential net{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                     nn::Linear(128, 10)};
  net.to(world.device());
  dist::DistributedDataParallel model(net, world);
  optim::SGD optimizer(net.parameters(), {.lr = 0.05, .momentum = 0.9});
  const data::DataLoader loader(data::TensorDataset(rand({64, 784}), rand({64, 10}).argmax(1)),
                                data::DistributedSampler(64, world.size(), world.rank()),
                                {.global_batch_size = 8, .device = world.device()});
  const auto body = [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    model.backward(cross_entropy(model(x), y), x.size(0));
    optimizer.step();
  };
  dist::StepGraph step(world, body, {captured});
  std::vector<sim::Counters> counts;
  for (const auto& [x, y] : loader.epoch(0)) {
    step(x, y);
    counts.push_back(sim::counters());
  }
  const sim::Counters& before = counts[5];
  const sim::Counters& after = counts[6];
  std::printf("%ld allocations, %ld waits, %ld launches, %ld graphs, %s\n",
              after.allocations - before.allocations, after.stream_waits - before.stream_waits,
              after.launches - before.launches, after.graph_launches - before.graph_launches,
              sim::contexts() == std::set{world.rank()} ? "own GPU only" : "OTHER GPUS");
}

/// The collective that never ends is inside a replayed graph.
void read_behind_stuck_graph(ProcessGroup& world) {
  const Tensor loss = ones({}, {.device = world.device()});
  dist::StepGraph step(world, [&] { world.all_reduce(loss); });
  while (step.replays() == 0) step();
  loss.item();
  sim::stall_gpus();
  step();
  loss.item();
}

/// Each rank reads a value behind a collective that never ends, and rank 1 does `mishap` first.
dist::RankFunction read_behind_stuck_collective(void (*mishap)()) {
  return [mishap](ProcessGroup& world) {
    const Tensor loss = ones({}, {.device = world.device()});
    world.all_reduce(loss);
    world.barrier();
    sim::stall_gpus();
    if (world.rank() == 1) mishap();
    loss.item();
  };
}

/// The tensors are freed, and their blocks reused, while only the dropped Work knows of them.
void drop_unfinished_work(ProcessGroup& world) {
  const auto fresh = [&] { return ones({64}, {.device = world.device()}); };
  world.all_reduce_async(fresh());
  fresh();
  world.all_gather_async(fresh());
  std::printf("%g\n", cat({fresh(), fresh()}).sum().item());
}

/// A loader's thread and a checkpoint from rank 0 are the usual ways onto another rank's GPU.
void stay_on_own_gpu(ProcessGroup& world) {
  nn::Linear net(2, 1, {.device = world.device()});
  dist::Checkpoint checkpoint(std::filesystem::temp_directory_path() / "state", world);
  checkpoint.track("model", net);
  checkpoint.save();
  checkpoint.restore();
  for (const Device home : {Device::cpu(), world.device()}) {
    const data::DataLoader loader(data::TensorDataset(ones({8, 2})).to(home),
                                  data::SequentialSampler(8),
                                  {.device = world.device(), .num_workers = 2});
    for (const auto& [x] : loader.epoch(0)) net(x);
  }
  std::puts(sim::contexts() == std::set{world.rank()} ? "own GPU only" : "OTHER GPUS");
}

/// Its activations fit in memory once, but not twice.
void end_on_short_batch(ProcessGroup& world) {
  dist::StepGraph step(world, [](const Tensor& x) { return (x.expand({-1, 1 << 16}) + 1).sum(); });
  for (const int rows : {8, 8, 8, 8, 7}) step(ones({rows, 1}, {.device = world.device()}));
  std::printf("%ld replays\n", step.replays());
}

void leave_early(ProcessGroup& world) {
  const Tensor data = ones({1}, {.device = world.device()});
  world.all_reduce(data);
  if (world.rank() == 1) world.all_reduce(data);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  using namespace std::chrono_literals;
  const std::map<std::string, dist::RankFunction> scenarios{
      {"count", [](ProcessGroup& world) { count_a_step(world, false); }},
      {"count-graph", [](ProcessGroup& world) { count_a_step(world, true); }},
      {"stuck-graph", read_behind_stuck_graph},
      {"own", stay_on_own_gpu},
      {"short-batch", end_on_short_batch},
      {"drop", drop_unfinished_work},
      {"leave", leave_early},
      {"kill", read_behind_stuck_collective([] { std::raise(SIGKILL); })},
      {"network", read_behind_stuck_collective(sim::break_network)},
      {"stuck", read_behind_stuck_collective([] {})},
      {"mismatch",
       [](ProcessGroup& world) {
         world.all_reduce(ones({1 + world.rank()}, {.device = world.device()}));
       }},
      {"foreign",
       [](ProcessGroup& world) { world.all_reduce(ones({1}, {.device = Device::cuda(0)})); }},
  };
  const std::string name = argv[1];
  const int code =
      dist::run({.timeout = name.starts_with("stuck") ? 3s : 600s}, scenarios.at(name));
  if (!sim::contexts().empty()) std::puts("the supervisor has a context");
  return code;
}
