// The jobs that the tests of processes and launchers start. The first argument chooses one.

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <string>
#include <thread>

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <lockstep/lockstep.hpp>

using namespace lockstep;
using dist::ProcessGroup;

namespace {

void say(const std::string& line) {
  std::fputs((line + "\n").c_str(), stdout);
  std::fflush(stdout);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// All ranks repeat an all-reduce, and rank 2 calls `fault` at step 5.
dist::RankFunction at_step_five(void (*fault)()) {
  return [fault](ProcessGroup& world) {
    for (int step = 0;; ++step) {
      if (world.rank() == 2 && step == 5) fault();
      world.all_reduce(ones({1000}));
    }
  };
}

void describe(ProcessGroup& world) {
  say("rank " + std::to_string(world.rank()) + " of " + std::to_string(world.size()) +
      ", threads " + std::to_string(get_num_threads()));
}

std::string allowed_cores() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::string cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores += std::to_string(core) + " ";
  }
  return cores;
}

/// A sample is the number of cores that the thread which loads it may run on.
struct CoreCounts : data::Dataset<1> {
  std::int64_t size() const override { return 1; }
  Sample get(std::int64_t /*index*/) const override {
    return {tensor({std::ranges::count(allowed_cores(), ' ')})};
  }
};

void count_cores_of_worker(ProcessGroup& /*world*/) {
  const CoreCounts dataset;
  const data::DataLoader loader(dataset, data::DistributedSampler(1, 1, 0),
                                {.batch_size = 1, .num_workers = 1});
  for (const auto& [count] : loader.epoch(0)) say(std::to_string(static_cast<int>(count.item())));
}

/// The last rank meets the first of `faults` that is due at `step` and has not happened yet. A
/// fault is a text such as "kill@5", and leaves a mark in `folder`. A "late-kill" comes after the
/// rank has returned.
void meet_fault(const std::string& folder, const std::vector<std::string>& faults, int step) {
  for (std::size_t i = 0; i < faults.size(); ++i) {
    if (!faults[i].ends_with("@" + std::to_string(step)) ||
        !std::filesystem::create_directory(folder + "/fault-" + std::to_string(i)))
      continue;
    if (faults[i].starts_with("late-kill")) {
      std::signal(SIGALRM, [](int) { std::raise(SIGKILL); });
      ualarm(500'000, 0);
      return;
    }
    if (faults[i].starts_with("kill")) std::raise(SIGKILL);
    if (faults[i].starts_with("abort")) std::abort();
    if (faults[i].starts_with("throw")) throw std::runtime_error("out of luck");
    while (true) pause();
  }
}

/// Trains for one epoch with a save after every fourth step, and counts the uses of each sample.
/// SCENARIO_STEPS asks for more steps, each of which then takes 50 ms.
void train_with_faults(ProcessGroup& world, const std::string& folder,
                       const std::vector<std::string>& faults) {
  const bool is_long = !variable("SCENARIO_STEPS").empty();
  const std::int64_t samples = 7 * (is_long ? std::stol(variable("SCENARIO_STEPS")) : 12) - 2;
  manual_seed(1);
  const data::TensorDataset dataset(randn({samples, 100}), arange(samples));
  data::DataLoader loader(dataset, data::DistributedSampler(samples, world.size(), world.rank()),
                          {.global_batch_size = 7});
  nn::Linear net(100, 100);
  dist::DistributedDataParallel model(net, world);
  optim::AdamW optimizer(model.parameters());
  Tensor uses = zeros({samples});
  int step = 0;
  dist::Checkpoint checkpoint(folder + "/state", world);
  checkpoint.track("model", net);
  checkpoint.track("optimizer", optimizer);
  checkpoint.track("loader", loader);
  checkpoint.track("uses", uses);
  checkpoint.track("step", step);
  checkpoint.restore();
  dist::Checkpoint best(folder + "/best", world);
  best.track("model", net);
  if (is_long && world.rank() == 0)
    say("step " + std::to_string(step) + " on " + std::to_string(world.size()) + " ranks");
  for (auto epoch = loader.position().epoch; epoch < 1; ++epoch) {
    for (const auto& [x, index] : loader.epoch(epoch)) {
      if (world.rank() == world.size() - 1) meet_fault(folder, faults, step);
      optimizer.zero_grad();
      model(x).square().mean().backward();
      optimizer.step();
      for (const std::int64_t sample : world.all_gather(index).to_vector<std::int64_t>())
        uses.slice(0, sample, sample + 1) += 1;
      if (is_long) usleep(50'000);
      if (step == 1) best.save();
      if (++step % 4 == 0) checkpoint.save_async();
    }
  }
  if (world.rank() != 0) return;
  if (!faults.empty() && faults[0].starts_with("late-kill")) sleep(1);
  say("each sample was used " + std::to_string(static_cast<int>(uses.min().item())) + " to " +
      std::to_string(static_cast<int>(uses.max().item())) + " times");
  for (const float weight : net.bias.to_vector<float>()) std::printf("%a ", weight);
}

void reduce_100_megabytes(ProcessGroup& world) {
  const Tensor data = full({25'000'000}, world.rank() + 1.0);
  world.all_reduce(data);
  say(std::to_string((data == 10).sum().to_vector<std::int64_t>()[0]) + " tens");
}

void communicate_forever(ProcessGroup& world) {
  say(std::to_string(getpid()));
  while (true) world.barrier();
}

/// Rank 2 calls `fault` while the other ranks are outside any collective and would survive a TERM.
dist::RankFunction while_others_are_busy(void (*fault)()) {
  return [fault](ProcessGroup& world) {
    const dist::StopRequest stop;
    world.barrier();
    if (world.rank() == 2) fault();
    while (true) pause();
  };
}

/// Each rank prints its process id. Once asked to stop, it prints "saved" and calls `afterwards`.
dist::RankFunction until_stopped(void (*afterwards)()) {
  return [afterwards](ProcessGroup& world) {
    const dist::StopRequest stop;
    world.barrier();
    say(std::to_string(getpid()));
    while (!world.any(stop.requested())) usleep(2000);
    say("saved");
    afterwards();
  };
}

/// If two jobs were connected by mistake, this would add up the numbers of both.
void add_up(ProcessGroup& world, double number) {
  for (int step = 0; step < 20; ++step) {
    if (world.sum(number) != number * world.size()) throw std::runtime_error("a wrong sum");
  }
  say("local rank " + std::to_string(world.local_rank()));
}

void wait_for_rank_2(ProcessGroup& world, std::chrono::seconds delay) {
  if (world.rank() == 2) std::this_thread::sleep_for(delay);
  world.barrier();
}

void fail_at_first_attempt(ProcessGroup& world) {
  const std::string attempt = variable("TORCHELASTIC_RESTART_COUNT");
  world.barrier();
  if (attempt == "0" && world.rank() == 1) std::raise(SIGKILL);
  say("attempt " + attempt + " sums " + std::to_string(static_cast<int>(world.sum(1))));
}

void start_another_program() {
  const std::string command =
      "LOCKSTEP_RANKS=1 OMP_NUM_THREADS=1 /proc/" + std::to_string(getpid()) + "/exe inner";
  if (std::system(command.c_str()) != 0) std::abort();
}

/// Throws unless stdin, stdout and stderr all act as closed, even while a file is open.
void use_closed_streams(ProcessGroup& world) {
  const std::ifstream file("/proc/self/status");
  char byte = 0;
  if (read(0, &byte, 1) >= 0 || write(1, &byte, 1) >= 0 || write(2, &byte, 1) >= 0)
    throw std::runtime_error("a closed descriptor has been taken");
  say("nobody reads this");
  add_up(world, 1);
}

/// Records more spans than the limit on file size lets the trace hold.
void trace_too_much() {
  const rlimit small{1000, 1000};
  setrlimit(RLIMIT_FSIZE, &small);
  for (int i = 0; i < 100; ++i) const TraceScope scope("mine");
}

/// Each rank records a span, prints its process id, and then never calls the library again.
void compute_forever(ProcessGroup& /*world*/) {
  {
    const TraceScope scope("mine");
  }
  say(std::to_string(getpid()));
  while (true) pause();
}

/// Keeps small tensors until a limit on the address space ends that. Not even an error's text then
/// fits in memory.
void hoard_tensors(ProcessGroup& /*world*/) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit{pages * getpagesize() + (8 << 20), RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
  for (std::list<Tensor> kept;;) kept.push_back(zeros({1}));
}

/// Whether every signal is unblocked and has its default action.
bool signals_are_untouched() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return std::ranges::all_of(
      std::array{SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ}, [&](int signal) {
        return sigismember(&blocked, signal) == 0 && std::signal(signal, SIG_DFL) == SIG_DFL;
      });
}

}  // namespace

int main(int argc, char** argv) {
  using namespace std::chrono_literals;
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  const std::map<std::string, dist::RankFunction> scenarios{
      {"describe", describe},
      {"inner", describe},
      {"twice", describe},
      {"cores", [](ProcessGroup&) { say(allowed_cores()); }},
      {"worker-cores", count_cores_of_worker},
      {"faults",
       [&](ProcessGroup& world) { train_with_faults(world, argv[2], {argv + 4, argv + argc}); }},
      {"tamper",
       [&](ProcessGroup&) {
         say(std::to_string(argc) + " " + std::filesystem::current_path().string());
       }},
      {"early", describe},
      {"last-word", [](ProcessGroup& world) { world.broadcast(ones({150'000})); }},
      {"large", reduce_100_megabytes},
      {"forever", communicate_forever},
      {"busy", while_others_are_busy([] { throw std::runtime_error("out of luck"); })},
      {"busy-kill", while_others_are_busy([] { std::raise(SIGKILL); })},
      {"stop", until_stopped([] {})},
      {"stop-slowly", until_stopped([] { std::this_thread::sleep_for(1h); })},
      {"stop-badly", until_stopped([] { throw std::runtime_error("disk full"); })},
      {"add", [&](ProcessGroup& world) { add_up(world, std::stod(argv[2])); }},
      {"slow", [](ProcessGroup& world) { wait_for_rank_2(world, 1s); }},
      {"stuck", [](ProcessGroup& world) { wait_for_rank_2(world, 1h); }},
      {"leave", [](ProcessGroup& world) { world.rank() == 2 ? void() : world.barrier(); }},
      {"circle", [](ProcessGroup& world) { world.recv(ones({1}), 1 - world.rank()); }},
      {"restart", fail_at_first_attempt},
      {"options", describe},
      {"gpu-variables", [](ProcessGroup&) {}},
      {"nested", [](ProcessGroup&) { start_another_program(); }},
      {"mismatch", [](ProcessGroup& world) { world.all_reduce(ones({4 + world.rank() / 2})); }},
      {"throw", at_step_five([] { throw std::runtime_error("bad CSV line 7"); })},
      {"kill", at_step_five([] { std::raise(SIGKILL); })},
      {"abort", at_step_five([] { std::abort(); })},
      {"exit0", at_step_five([] { _exit(0); })},
      {"exit3", at_step_five([] { std::exit(3); })},
      {"closed", use_closed_streams},
      {"print", [](ProcessGroup&) { std::puts("a result"); }},
      {"long-trace", [](ProcessGroup&) { trace_too_much(); }},
      {"compute", compute_forever},
      {"huge-tensor", [](ProcessGroup& world) { zeros({1 + world.rank(), 1L << 50}); }},
      {"huge-text", [](ProcessGroup&) { say(std::string(1L << 55, ' ')); }},
      {"hoard", hoard_tensors},
      {"guest", describe},
  };
  const std::string name = argc > 1 ? argv[1] : "describe";
  if (name == "closed" && open("/dev/null", O_RDWR) <= STDERR_FILENO) return 3;
  if (name == "long-trace-outside") {
    trace_too_much();
    return 0;
  }
  if (name == "nested") start_another_program();
  if (name == "early" && !std::filesystem::create_directory(argv[2])) return 0;
  if (name == "tamper") {
    argv[2][1] = '\0';
    std::filesystem::current_path("..");
  }
  if (name == "twice") dist::run(describe);
  if (name == "gpu-variables") say(variable("CUDA_MODULE_LOADING"));
  dist::RunOptions options{.device = DeviceType::CPU};
  if (name == "options") options.default_cpu_ranks = 3;
  if (name == "faults") options.max_restarts = std::stoi(argv[3]);
  const int code = dist::run(options, scenarios.at(name));
  if (name == "describe") say("after run");
  return name == "guest" && !signals_are_untouched() ? 3 : code;
}
