// Lockstep's side of `./run bench`: times one piece of work, and prints the seconds for it. It uses
// only the public API, with the default options. LOCKSTEP_RANKS sets the ranks, which have one
// thread each.

#include <span>

#include <lockstep/lockstep.hpp>

#include "../examples/transformer/model.hpp"
#include "timing.hpp"

using namespace lockstep;

namespace {

constexpr const char* kUsage = R"(Usage: step-bench cpu|cuda WORK
  eager|graph ROWS WIDTH WIDTH...  an MLP's training step, with ROWS on each rank
  products ROWS WIDTH WIDTH...     that step's matrix products alone
  replicas ROWS WIDTH WIDTH...     one drift check of that MLP
  transformer ROWS                 the example transformer's training step
  all-reduce BYTES                 a sum of float32
  epoch ROWS                       a loader's pass over a shuffled data set
  count                            the kind of device, and how many there are; also takes auto
)";

using Widths = std::span<const std::int64_t>;

template <class Work>
double seconds_for(const Work& work, const dist::ProcessGroup& world) {
  return bench::seconds_for(work, [&](bool flag) {
    synchronize(world.device());
    return world.any(flag);
  });
}

nn::Sequential make_mlp(Widths widths, Device device) {
  nn::Sequential net;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) net.append(nn::ReLU());
    net.append(nn::Linear(widths[i - 1], widths[i], {.device = device}));
  }
  return net;
}

double time_step(std::int64_t rows, Widths widths, bool graph, const dist::ProcessGroup& world) {
  nn::Sequential net = make_mlp(widths, world.device());
  const Tensor inputs = rand({rows, widths.front()}, {.device = world.device()});
  const Tensor labels = randint(0, widths.back(), {rows}, {.device = world.device()});
  optim::SGD optimizer(net.parameters(), {.lr = 0.001, .momentum = 0.9});
  // As in the peers, one eager rank has no wrapper.
  std::optional<dist::DistributedDataParallel<nn::Sequential>> model;
  if (world.size() > 1 || graph) model.emplace(net, world);
  const auto learn = [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    if (model) {
      model->backward(cross_entropy((*model)(x), y), rows);
    } else {
      cross_entropy(net(x), y).backward();
    }
    optimizer.step();
  };
  dist::StepGraph step(world, learn, {.enabled = graph});
  // The ranks compare their places in a loader, so one stays open, as it is in training.
  const data::DataLoader loader(data::TensorDataset(zeros({world.size()})),
                                data::DistributedSampler(world.size(), world.size(), world.rank()));
  double seconds = 0;
  for ([[maybe_unused]] const auto& batch : loader.epoch(0))
    seconds = seconds_for([&] { step(inputs, labels); }, world);
  if (!step.obstacle().empty())
    throw std::runtime_error("no graph was captured: " + step.obstacle());
  return seconds;
}

double time_products(std::int64_t rows, Widths widths, const dist::ProcessGroup& world) {
  const NoGradGuard no_grad;
  const std::vector<Tensor> parameters = make_mlp(widths, world.device()).parameters();
  std::vector<Tensor> activations;
  for (const std::int64_t width : widths)
    activations.push_back(rand({rows, width}, {.device = world.device()}));
  const auto products = [&] {
    for (std::size_t i = 1; i < widths.size(); ++i) {
      const Tensor& weight = parameters[2 * (i - 1)];
      linear(activations[i - 1], weight);
      matmul(activations[i].transpose(0, 1), activations[i - 1]);
      if (i > 1) matmul(activations[i], weight);
    }
  };
  return seconds_for(products, world);
}

double time_drift_check(Widths widths, const dist::ProcessGroup& world) {
  nn::Sequential net = make_mlp(widths, world.device());
  const dist::DistributedDataParallel model(net, world);
  return seconds_for([&] { model.check_replicas(); }, world);
}

double time_transformer(std::int64_t rows, const dist::ProcessGroup& world) {
  constexpr std::int64_t kAlphabet = 65;
  transformer::Model net(kAlphabet, 0.1);
  net.to(world.device());
  const Tensor x = randint(0, kAlphabet, {rows, transformer::kContext}, {.device = world.device()});
  const Tensor y = randint(0, kAlphabet, x.shape(), {.device = world.device()});
  optim::AdamW optimizer(net.parameters(), {.lr = 3e-3});
  const auto step = [&] {
    optimizer.zero_grad();
    cross_entropy(net.forward(x).flatten(0, 1), y.flatten()).backward();
    optim::clip_grad_norm_(net.parameters(), 1.0);
    optimizer.step();
  };
  return seconds_for(step, world);
}

double time_all_reduce(std::int64_t bytes, const dist::ProcessGroup& world) {
  const Tensor values = zeros({bytes / 4}, {.device = world.device()});
  return seconds_for([&] { world.all_reduce(values); }, world);
}

double time_epoch(std::int64_t rows, const dist::ProcessGroup& world) {
  const data::TensorDataset dataset(rand({rows, 16}), randint(0, 10, {rows}));
  const data::DataLoader loader(dataset, data::DistributedSampler(rows, world.size(), world.rank()),
                                {.batch_size = 64, .device = world.device()});
  std::int64_t epochs = 0;
  const auto pass = [&] {
    for ([[maybe_unused]] const auto& batch : loader.epoch(epochs++)) {
    }
  };
  return seconds_for(pass, world);
}

double measure(const std::string& work, const std::vector<std::int64_t>& numbers,
               const dist::ProcessGroup& world) {
  const Widths widths = std::span(numbers).subspan(1);
  if (widths.empty()) {
    if (work == "transformer") return time_transformer(numbers[0], world);
    if (work == "all-reduce") return time_all_reduce(numbers[0], world);
    if (work == "epoch") return time_epoch(numbers[0], world);
  } else if (widths.size() > 1) {
    if (work == "eager" || work == "graph")
      return time_step(numbers[0], widths, work == "graph", world);
    if (work == "products") return time_products(numbers[0], widths, world);
    if (work == "replicas") return time_drift_check(widths, world);
  }
  throw std::invalid_argument(kUsage);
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
  if (words.size() < 3 || (words[0] != "cpu" && words[0] != "cuda")) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  return dist::run(
      {.device = words[0] == "cuda" ? DeviceType::CUDA : DeviceType::CPU, .threads = 1},
      [&](dist::ProcessGroup& world) {
        manual_seed(world.rank());
        const double seconds = measure(words[1], bench::numbers(argc, argv, 3), world);
        if (world.rank() == 0) bench::print_seconds(seconds);
      });
}
