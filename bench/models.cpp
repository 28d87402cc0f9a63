// Lockstep's side of the `models` section of `./run bench`. It trains one of the examples' models
// on a fixed batch, with the public API and its default options. peers/torch_models.py takes the
// same arguments, and does the same in PyTorch.

#include <fstream>

#include <lockstep/lockstep.hpp>

#include "../examples/cnn/model.hpp"
#include "../examples/gpt/model.hpp"
#include "timing.hpp"

using namespace lockstep;

namespace {

constexpr const char* kUsage =
    R"(Usage: model-bench cpu|cuda time|losses eager|graph fp32|bf16 MODEL
MODEL is one of these:
  cnn|resnet18 ROWS SIDE WIDTH
  gpt2 ROWS LENGTH WIDTH LAYERS VOCABULARY
`time` prints a step's seconds, the peak memory in MB, and the MB that were in use at the start.
`losses` prints the losses of the first five steps.
)";

/// A model with its optimizer and its batch.
struct Trainee {
  std::unique_ptr<nn::Layer> model;
  std::unique_ptr<optim::Optimizer> optimizer;
  Tensor inputs, targets;
};

Trainee make_classifier(cnn::Config config, const std::vector<std::int64_t>& sizes, Device device) {
  const std::int64_t rows = sizes[0], side = sizes[1];
  config.width = sizes[2];
  Trainee made;
  made.model = cnn::make_model(config);
  made.model->to(device);
  made.inputs = rand({rows, config.channels, side, side}).to(device);
  made.targets = randint(0, config.classes, {rows}).to(device);
  return made;
}

Trainee make_gpt(const std::vector<std::int64_t>& sizes, Device device) {
  // There is no dropout, because PyTorch's fused attention for the CPU has none.
  const gpt::Config config{.vocabulary = sizes[4],
                           .width = sizes[2],
                           .layers = sizes[3],
                           .heads = std::max<std::int64_t>(1, sizes[2] / 64),
                           .embedding_dropout = 0,
                           .attention_dropout = 0,
                           .residual_dropout = 0};
  auto model = std::make_unique<gpt::Model>(gpt::Model::empty(config));
  model->reset_parameters();
  model->to(device);
  Trainee made;
  made.model = std::move(model);
  made.inputs = randint(0, config.vocabulary, {sizes[0], sizes[1]}).to(device);
  made.targets = randint(0, config.vocabulary, {sizes[0], sizes[1]}).to(device);
  return made;
}

Trainee make_trainee(const std::string& name, const std::vector<std::int64_t>& sizes,
                     Device device) {
  if (sizes.size() != (name == "gpt2" ? 5 : 3)) throw std::invalid_argument(kUsage);
  Trainee made = name == "gpt2"  ? make_gpt(sizes, device)
                 : name == "cnn" ? make_classifier(cnn::kSmall, sizes, device)
                                 : make_classifier(cnn::kResNet18, sizes, device);
  const std::vector<Tensor> parameters = made.model->parameters();
  if (name == "resnet18") {
    made.optimizer =
        std::make_unique<optim::SGD>(parameters, optim::SGDOptions{.lr = 1e-4, .momentum = 0.9});
  } else {
    made.optimizer = std::make_unique<optim::AdamW>(parameters, optim::AdamWOptions{.lr = 1e-4});
  }
  return made;
}

/// Returns the most memory that this process has had so far, including its allocator's cache.
double peak_megabytes(Device device) {
  if (!device.is_cpu()) {
    const MemoryStats stats = memory_stats(device);
    return static_cast<double>(stats.allocated_bytes + stats.cached_bytes) / 1e6;
  }
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kibibytes = 0;
  if (!(status >> kibibytes)) throw std::runtime_error("/proc/self/status has no VmHWM");
  return kibibytes * 1024 / 1e6;
}

void measure(const std::vector<std::string>& words, const std::vector<std::int64_t>& sizes,
             const dist::ProcessGroup& world) {
  const bool timed = words[1] == "time", graph = words[2] == "graph", bf16 = words[3] == "bf16";
  const Device device = world.device();
  const double at_start = peak_megabytes(device);
  manual_seed(0);
  const Trainee trainee = make_trainee(words[4], sizes, device);
  const auto forward = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard autocast(bf16);
    return cross_entropy((*trainee.model)(x).flatten(0, -2), y.flatten());
  };
  const auto learn = [&](const Tensor& x, const Tensor& y) {
    trainee.optimizer->zero_grad();
    Tensor loss = forward(x, y);
    loss.backward();
    trainee.optimizer->step();
    return loss;
  };
  dist::StepGraph step(world, learn, {.enabled = graph});

  if (timed) {
    const auto wait = [&](bool flag) {
      synchronize(device);
      return flag;
    };
    const double seconds = bench::seconds_for([&] { step(trainee.inputs, trainee.targets); }, wait,
                                              device.is_cpu() ? bench::kBrief : bench::Effort{});
    std::printf("%.12f %.3f %.3f\n", seconds, peak_megabytes(device), at_start);
  } else {
    // The small CNN has dropout, whose masks are not PyTorch's.
    if (words[4] == "cnn") trainee.model->eval();
    for (int i = 0; i < 5; ++i)
      std::printf("%.7f%c", step(trainee.inputs, trainee.targets).item(), i < 4 ? ' ' : '\n');
  }
  if (graph && !device.is_cpu() && (step.replays() == 0 || !step.obstacle().empty()))
    throw std::runtime_error("no graph was replayed: " + step.obstacle());
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::vector<std::set<std::string>> choices{{"cpu", "cuda"},
                                                   {"time", "losses"},
                                                   {"eager", "graph"},
                                                   {"fp32", "bf16"},
                                                   {"cnn", "resnet18", "gpt2"}};
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (i < words.size() && choices[i].contains(words[i])) continue;
    std::fputs(kUsage, stderr);
    return 2;
  }
  return dist::run(
      {.ranks = 1, .device = words[0] == "cuda" ? DeviceType::CUDA : DeviceType::CPU},
      [&](dist::ProcessGroup& world) { measure(words, bench::numbers(argc, argv, 6), world); });
}
