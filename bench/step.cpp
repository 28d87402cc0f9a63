// Times an MLP's training step on generated data, and prints the seconds for one.
//
//     step-bench cpu|cuda eager|graph|products|replicas ROWS_PER_RANK WIDTH...
//     step-bench cpu|cuda|auto count
//
// `products` is the step's bare matrix products, and `replicas` one drift check. LOCKSTEP_RANKS
// sets the ranks, which have one thread each. `count` prints the kind of device, and how many there
// are.

#include <chrono>
#include <cstdio>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

namespace {

/// The median of 5 rounds of at least 0.3 s. The shorter rounds before those are the warm-up.
double seconds_for(const std::function<void()>& work, const dist::ProcessGroup& world) {
  std::vector<double> rounds;
  for (std::int64_t calls = 4, warm_ups = 0; rounds.size() < 5;) {
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < calls; ++i) work();
    synchronize(world.device());
    world.barrier();
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (rounds.empty() && world.any(seconds < 0.3)) {
      calls *= 2;
    } else if (warm_ups++ > 0) {
      rounds.push_back(seconds / static_cast<double>(calls));
    }
  }
  std::ranges::sort(rounds);
  return rounds[2];
}

double measure(const std::string& mode, std::int64_t rows, const std::vector<std::int64_t>& widths,
               const dist::ProcessGroup& world) {
  nn::Sequential net;
  std::vector<Tensor> activations;
  for (std::size_t i = 0; i < widths.size(); ++i) {
    activations.push_back(rand({rows, widths[i]}, {.device = world.device()}));
    if (i > 1) net.append(nn::ReLU());
    if (i > 0) net.append(nn::Linear(widths[i - 1], widths[i], {.device = world.device()}));
  }
  const Tensor labels = randint(0, widths.back(), {rows}, {.device = world.device()});
  dist::DistributedDataParallel model(net, world);
  optim::SGD optimizer(net.parameters(), {.lr = 0.001, .momentum = 0.9});
  const auto learn = [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    model.backward(cross_entropy(model(x), y), rows);
    optimizer.step();
  };
  dist::StepGraph step(world, learn, {.enabled = mode == "graph"});
  const auto products = [&, parameters = net.parameters()] {
    const NoGradGuard no_grad;
    for (std::size_t i = 1; i < widths.size(); ++i) {
      const Tensor& weight = parameters[2 * (i - 1)];
      linear(activations[i - 1], weight);
      matmul(activations[i].transpose(0, 1), activations[i - 1]);
      if (i > 1) matmul(activations[i], weight);
    }
  };
  if (mode == "products") return seconds_for(products, world);
  if (mode == "replicas") return seconds_for([&] { model.check_replicas(); }, world);
  if (mode != "eager" && mode != "graph") throw std::invalid_argument("there is no mode " + mode);
  return seconds_for([&] { step(activations[0], labels); }, world);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[1] == "count") {
    const bool on_gpus = words[0] == "cuda" || (words[0] == "auto" && cuda_device_count() > 0);
    std::printf("%s %d\n", on_gpus ? "cuda" : "cpu",
                on_gpus ? cuda_device_count() : usable_cores());
    return 0;
  }
  if (words.size() < 5) {
    std::fputs("Usage: step-bench cpu|cuda eager|graph|products|replicas ROWS WIDTH WIDTH...\n",
               stderr);
    return 2;
  }
  return dist::run(
      {.device = words[0] == "cuda" ? DeviceType::CUDA : DeviceType::CPU, .threads = 1},
      [&](dist::ProcessGroup& world) {
        std::vector<std::int64_t> widths;
        for (std::size_t i = 3; i < words.size(); ++i) widths.push_back(std::stoll(words[i]));
        const double seconds = measure(words[1], std::stoll(words[2]), widths, world);
        if (world.rank() == 0) std::printf("%.9f\n", seconds);
      });
}
