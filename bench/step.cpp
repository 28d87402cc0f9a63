// Lockstep's side of `./run bench`. It times the work that its arguments name, and prints the
// seconds. It uses only the public API, with the default options. LOCKSTEP_RANKS sets the number of
// ranks, and each rank has one thread.

#include <filesystem>
#include <random>
#include <span>

#include <lockstep/lockstep.hpp>

#include "../examples/gpt/model.hpp"
#include "timing.hpp"

using namespace lockstep;

namespace {

constexpr const char* kUsage = R"(Usage: step-bench cpu|cuda WORK
  eager|graph ROWS WIDTH WIDTH...  an MLP's training step, with ROWS on each rank
  bf16 ROWS WIDTH WIDTH...         the eager step under autocast
  products ROWS WIDTH WIDTH...     that step's matrix products alone
  replicas ROWS WIDTH WIDTH...     one drift check of that MLP
  save[-async]|copy ROWS WIDTH...  the stall for its checkpoint, or for a copy of that state
  transformer[-graph] ROWS         a small character GPT's training step
  matmul-fp32|-tf32|-bf16 SIZE     a product of two square matrices
  all-reduce BYTES                 a sum of float32
  all-reduces BYTES COUNT          that many of them, which are not timed
  enqueue BYTES                    the host's part of that, on a GPU
  start-up ROWS                    a first product and all-reduce; prints the GPU's free MB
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

template <class Step, class... Tensors>
double seconds_for_step(const Step& learn, bool graph, const dist::ProcessGroup& world,
                        const Tensors&... inputs) {
  dist::StepGraph step(world, learn, {.enabled = graph});
  const double seconds = seconds_for([&] { step(inputs...); }, world);
  if (graph && !world.device().is_cpu() && (step.replays() == 0 || !step.obstacle().empty()))
    throw std::runtime_error("no graph was replayed: " + step.obstacle());
  return seconds;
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
  // A single eager rank runs without DDP, as it does in the frameworks that we compare with.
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
  // In real training, the ranks also compare their positions in the loader. Run the timed steps
  // inside a loader's loop, so that they include that cost.
  const data::DataLoader loader(data::TensorDataset(zeros({world.size()})),
                                data::DistributedSampler(world.size(), world.size(), world.rank()));
  double seconds = 0;
  for ([[maybe_unused]] const auto& batch : loader.epoch(0))
    seconds = seconds_for_step(learn, graph, world, inputs, labels);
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

/// Returns how long training stands still for a `work` of "save", "save-async" or "copy". The state
/// is that of an MLP and AdamW.
double time_stall(const std::string& work, Widths widths, const dist::ProcessGroup& world) {
  nn::Sequential net = make_mlp(widths, world.device());
  dist::DistributedDataParallel model(net, world);
  optim::AdamW optimizer(net.parameters());
  model(ones({1, widths.front()}, {.device = world.device()})).sum().backward();
  optimizer.step();
  const std::filesystem::path folder = std::filesystem::temp_directory_path() /
                                       ("step-bench-" + std::to_string(std::random_device()()));
  std::vector<double> times(5);
  {
    dist::Checkpoint checkpoint(folder, world);
    checkpoint.track("model", net);
    checkpoint.track("optimizer", optimizer);
    for (double& time : times) {
      checkpoint.wait();
      const auto start = std::chrono::steady_clock::now();
      if (work == "save") checkpoint.save();
      if (work == "save-async") checkpoint.save_async();
      if (work == "copy")
        std::ignore = std::pair(net.state_dict().clone(), optimizer.state_dict().clone());
      time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }
  std::filesystem::remove_all(folder);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double time_transformer(std::int64_t rows, bool graph, const dist::ProcessGroup& world) {
  const gpt::Config config{.vocabulary = 65,
                           .context = 32,
                           .width = 64,
                           .layers = 2,
                           .heads = 4,
                           .embedding_dropout = 0,
                           .attention_dropout = 0};
  gpt::Model net = gpt::Model::empty(config);
  net.reset_parameters();
  net.to(world.device());
  const Tensor x = randint(0, config.vocabulary, {rows, config.context}).to(world.device());
  const Tensor y = randint(0, config.vocabulary, x.shape()).to(world.device());
  optim::AdamW optimizer(net.parameters(), {.lr = 3e-3});
  const auto step = [&] {
    optimizer.zero_grad();
    gpt::next_token_loss(net.forward(x), y).backward();
    optim::clip_grad_norm_(net.parameters(), 1.0);
    optimizer.step();
  };
  return seconds_for_step(step, graph, world);
}

double time_matmul(const std::string& precision, std::int64_t size,
                   const dist::ProcessGroup& world) {
  set_allow_tf32(precision == "tf32");
  const DType dtype = precision == "bf16" ? DType::BFloat16 : DType::Float32;
  const Tensor a = rand({size, size}, {.device = world.device()}).to(dtype);
  const Tensor b = rand({size, size}, {.device = world.device()}).to(dtype);
  return seconds_for([&] { matmul(a, b); }, world);
}

/// Returns the median time that the host takes to enqueue an all-reduce. The ranks start each one
/// together and with an idle GPU, and do not wait for the result.
double time_enqueue(std::int64_t bytes, const dist::ProcessGroup& world) {
  const Tensor values = zeros({bytes / 4}, {.device = world.device()});
  std::array<double, 101> times{};
  for (double& time : times) {
    synchronize(world.device());
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    world.all_reduce(values);
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double free_megabytes_after_start(std::int64_t rows, const dist::ProcessGroup& world) {
  const Tensor x = ones({rows, rows}, {.device = world.device()});
  world.all_reduce(matmul(x, x));
  synchronize(world.device());
  world.barrier();
  return static_cast<double>(free_memory(world.device()).value_or(0)) / 1e6;
}

double time_all_reduce(std::int64_t bytes, const dist::ProcessGroup& world) {
  const Tensor values = zeros({bytes / 4}, {.device = world.device()});
  return seconds_for([&] { world.all_reduce(values); }, world);
}

/// Runs `count` all-reduces, so that the caller can count what they put on the wire.
double repeat_all_reduce(std::int64_t bytes, std::int64_t count, const dist::ProcessGroup& world) {
  const Tensor values = zeros({bytes / 4}, {.device = world.device()});
  for (std::int64_t i = 0; i < count; ++i) world.all_reduce(values);
  return 0;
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
    if (work == "transformer" || work == "transformer-graph")
      return time_transformer(numbers[0], work != "transformer", world);
    if (work == "matmul-fp32" || work == "matmul-tf32" || work == "matmul-bf16")
      return time_matmul(work.substr(work.find('-') + 1), numbers[0], world);
    if (work == "enqueue") return time_enqueue(numbers[0], world);
    if (work == "start-up") return free_megabytes_after_start(numbers[0], world);
    if (work == "all-reduce") return time_all_reduce(numbers[0], world);
    if (work == "epoch") return time_epoch(numbers[0], world);
  } else if (work == "all-reduces") {
    return repeat_all_reduce(numbers[0], numbers[1], world);
  } else if (widths.size() > 1) {
    if (work == "eager" || work == "graph")
      return time_step(numbers[0], widths, work == "graph", world);
    if (work == "bf16") {
      const AutocastGuard autocast;
      return time_step(numbers[0], widths, false, world);
    }
    if (work == "products") return time_products(numbers[0], widths, world);
    if (work == "save" || work == "save-async" || work == "copy")
      return time_stall(work, widths, world);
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
