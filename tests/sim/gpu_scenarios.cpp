// The jobs that jobs_test.cpp runs on simulated GPUs. The program's first argument names the job.

#include <csignal>
#include <cstdio>
#include <map>

#include <lockstep/lockstep.hpp>

#include "simulator.hpp"

using namespace lockstep;
using dist::ProcessGroup;

namespace {

/// Prints the allocations, waits and launches of one step of the default MLP, after a warm-up.
void count_a_step(ProcessGroup& world, bool captured, const CrossEntropyOptions& loss = {}) {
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
    model.backward(cross_entropy(model(x), y, loss), x.size(0));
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

/// Reads a value after replaying a graph whose collective never ends.
void read_behind_stuck_graph(ProcessGroup& world) {
  const Tensor loss = ones({}, {.device = world.device()});
  dist::StepGraph step(world, [&] { world.all_reduce(loss); });
  while (step.replays() == 0) step();
  loss.item();
  sim::stall_gpus();
  step();
  loss.item();
}

/// Returns a job in which every rank reads a value after a collective that never ends. Rank 1 calls
/// `inject_fault` just before its read.
dist::RankFunction read_behind_stuck_collective(void (*inject_fault)()) {
  return [inject_fault](ProcessGroup& world) {
    const Tensor loss = ones({}, {.device = world.device()});
    world.all_reduce(loss);
    world.barrier();
    sim::stall_gpus();
    if (world.rank() == 1) inject_fault();
    loss.item();
  };
}

/// Drops each `Work` while it is the only owner of its tensors, and then allocates tensors of the
/// same size. Those must not get memory that the collective is still using.
void drop_unfinished_work(ProcessGroup& world) {
  const auto fresh = [&] { return ones({64}, {.device = world.device()}); };
  world.all_reduce_async(fresh());
  fresh();
  world.all_gather_async(fresh());
  std::printf("%g\n", cat({fresh(), fresh()}).sum().item());
}

/// Uses a checkpoint from rank 0 and a loader's worker threads. Those are the likeliest ways for a
/// rank to touch another rank's GPU by mistake.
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

/// Ends with a short batch, which cannot use the graph. The activations fit in memory only once, so
/// the graph must give up its memory.
void end_on_short_batch(ProcessGroup& world) {
  dist::StepGraph step(world, [](const Tensor& x) { return (x.expand({-1, 1 << 16}) + 1).sum(); });
  for (const int rows : {8, 8, 8, 8, 8, 7}) step(ones({rows, 1}, {.device = world.device()}));
  std::printf("%ld replays\n", step.replays());
}

/// Prints the most communicators that were alive at once, and how many are left.
void make_and_drop_meshes(ProcessGroup& world) {
  const Tensor data = ones({1}, {.device = world.device()});
  std::int64_t most = 0;
  for (int i = 0; i < 200; ++i) {
    const dist::DeviceMesh mesh(world, {.pipeline = 2});
    mesh.data().all_reduce(data, dist::ReduceOp::Avg);
    if (mesh.pipeline().rank() == 0) mesh.pipeline().send(data, 1);
    if (mesh.pipeline().rank() == 1) mesh.pipeline().recv(data, 0);
    most = std::max(most, sim::counters().communicators);
  }
  world.split(0);
  std::printf("at most %ld, then %ld\n", most, sim::counters().communicators);
}

/// Replaces the step's group while the step's graph still contains a collective of the old group.
void replace_group_under_graph(ProcessGroup& world) {
  ProcessGroup group = world.split(0);
  const Tensor data = ones({}, {.device = world.device()});
  dist::StepGraph step(world, [&] { group.all_reduce(data); });
  for (int i = 0; i < 10; ++i) {
    if (i == 5 || i == 6) group = world.split(0);
    step();
  }
  world.split(0);
  std::printf("%g after %ld replays, %ld alive\n", data.item(), step.replays(),
              sim::counters().communicators);
}

/// The loader must return the first batch, and start copying the second, although the GPU is
/// stalled.
void load_large_batches(ProcessGroup& world) {
  const data::DataLoader loader(data::TensorDataset(zeros({2, 10 << 20})),
                                data::SequentialSampler(2), {.device = world.device()});
  sim::stall_gpus();
  std::printf("%ld elements\n", (*loader.epoch(0).begin())[0].numel());
  std::fflush(stdout);
  std::_Exit(0);
}

/// Rank 1 is alive but its NCCL call never goes through, so rank 0 is stuck inside its own.
void wait_inside_nccl(ProcessGroup& world) {
  if (world.rank() == 1) sim::stall_nccl();
  world.all_reduce(ones({}, {.device = world.device()}));
}

/// Rank 1 gives a kernel an index out of range, and then returns without reading from the GPU.
void miss_a_bad_index(ProcessGroup& world) {
  const Tensor table = ones({2, 2}, {.device = world.device()});
  embedding(tensor({world.rank() == 1 ? 5 : 0}).to(world.device()), table);
}

/// Communicates, and prints the result, the rank's GPU and NCCL's NVLS setting.
void print_surroundings(ProcessGroup& world) {
  const Tensor data = ones({}, {.device = world.device()});
  world.all_reduce(data);
  if (world.rank() == 0) world.send(data, 1);
  if (world.rank() == 1) world.recv(data, 0);
  const char* nvls = std::getenv("NCCL_NVLS_ENABLE");
  std::printf("%g on cuda:%d, NVLS %s\n", data.item(), world.device().index(),
              nvls != nullptr ? nvls : "unset");
}

/// The input and the step's temporary fit in memory, but a graph's copy of the input would not.
void step_on_large_input(ProcessGroup& world) {
  const Tensor x = ones({300'000}, {.device = world.device()});
  dist::StepGraph step(world, [](const Tensor& input) { return (input + 1).sum(); });
  for (int i = 0; i < 6; ++i) step(x);
  std::printf("%g: %s\n", step(x).item(), step.obstacle().c_str());
}

/// Rank 0 alone reads a value between two collectives of a step that is being deferred.
void read_between_collectives(ProcessGroup& world) {
  const Tensor data = zeros({}, {.device = world.device()});
  int calls = 0;
  dist::StepGraph step(world, [&] {
    world.all_reduce(data);
    if (++calls == 6 && world.rank() == 0) data.item();
    world.barrier();
  });
  while (true) step();
}

/// Rank 0 returns while rank 1 still has a collective to do.
void leave_early(ProcessGroup& world) {
  const Tensor data = ones({1}, {.device = world.device()});
  world.all_reduce(data);
  if (world.rank() == 1) world.all_reduce(data);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  using namespace std::chrono_literals;
  const std::map<std::string, dist::RankFunction> scenarios{
      {"count",
       [](ProcessGroup& world) { count_a_step(world, false, {.ignore_index = std::nullopt}); }},
      {"count-targets", [](ProcessGroup& world) { count_a_step(world, false); }},
      {"count-graph", [](ProcessGroup& world) { count_a_step(world, true); }},
      {"stuck-graph", read_behind_stuck_graph},
      {"own", stay_on_own_gpu},
      {"short-batch", end_on_short_batch},
      {"drop", drop_unfinished_work},
      {"large-input", step_on_large_input},
      {"lone-read", read_between_collectives},
      {"meshes", make_and_drop_meshes},
      {"replace-group", replace_group_under_graph},
      {"large-batches", load_large_batches},
      {"stuck-in-nccl", wait_inside_nccl},
      {"bad-index", miss_a_bad_index},
      {"surroundings", print_surroundings},
      {"unreceived",
       [](ProcessGroup& world) {
         if (world.rank() == 0) world.send(ones({1}, {.device = world.device()}), 1);
       }},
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
  // The supervisor must not create a CUDA context. "surroundings" is exempt, because it also runs
  // under a launcher, where this process is a rank.
  if (name != "surroundings" && !sim::contexts().empty()) std::puts("the supervisor has a context");
  return code;
}
