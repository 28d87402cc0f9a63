// Prints the launches and the bytes of one training step in bfloat16 on the simulator, kernel by
// kernel, beside the least possible. docs/gpu-kernels.md explains the figures.

#include <algorithm>
#include <cstdio>

#include <lockstep/lockstep.hpp>

#include "../../examples/cnn/model.hpp"
#include "../../examples/gpt/model.hpp"
#include "simulator.hpp"

using namespace lockstep;

namespace {

void print_row(const std::string& name, const sim::Traffic& traffic) {
  std::printf("| %s | %ld | %.1f | %.1f |\n", name.c_str(), traffic.launches,
              static_cast<double>(traffic.moved) / 1e6,
              static_cast<double>(traffic.requested) / 1e6);
}

/// No step can do without the layers' products and convolutions, or without the optimizer.
bool is_essential(const std::string& name) {
  return name == "product" || name == "convolution" || name.starts_with("step_kernel");
}

/// `least` is the essential work that `is_essential` does not find.
void report(const char* title, nn::Layer& model, optim::Optimizer& optimizer, const Tensor& inputs,
            const Tensor& targets, sim::Traffic least = {}) {
  const auto forward = [&](const Tensor& x, const Tensor& y) {
    const AutocastGuard autocast;
    return cross_entropy(model(x).flatten(0, -2), y.flatten());
  };
  const auto step = [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    forward(x, y).backward();
    optimizer.step();
  };
  // The first step has extra work, such as making the optimizer's state. Two items suffice for it.
  const std::int64_t last = targets.dim() - 1;
  step(inputs.slice(last, 0, 2), targets.slice(last, 0, 2));
  const auto kernels = sim::traffic_of([&] { step(inputs, targets); });

  std::vector<std::pair<std::string, sim::Traffic>> rows(kernels.begin(), kernels.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.moved; });
  std::printf("| %s | Launches | MB moved | MB requested |\n|---|---|---|---|\n", title);
  sim::Traffic total;
  for (const auto& [name, traffic] : rows) {
    print_row("`" + name + "`", traffic);
    total += traffic;
    if (is_essential(name)) least += traffic;
  }
  print_row("The step", total);
  print_row("The least possible", least);
}

void report_cnn(Device device) {
  cnn::Config config = cnn::kSmall;
  config.width = 16;
  const auto model = cnn::make_model(config);
  model->to(device);
  optim::AdamW optimizer(model->parameters());
  report("CNN, 128 x 28 x 28", *model, optimizer, rand({128, 1, 28, 28}).to(device),
         randint(0, config.classes, {128}).to(device));
}

void report_resnet(Device device) {
  cnn::Config config = cnn::kResNet18;
  config.width = 16;
  const auto model = cnn::make_model(config);
  model->to(device);
  optim::SGD optimizer(model->parameters(), {.lr = 1e-4, .momentum = 0.9});
  report("ResNet-18 of width 16, 4 x 224 x 224", *model, optimizer,
         rand({4, 3, 224, 224}).to(device), randint(0, config.classes, {4}).to(device));
}

/// The logits are as large a share of the activations as in GPT-2 small, and so is attention.
void report_gpt(Device device) {
  constexpr std::int64_t kLength = 1024;
  const gpt::Config config{.vocabulary = 1397,
                           .width = 128,
                           .layers = 2,
                           .heads = 2,
                           .embedding_dropout = 0,
                           .attention_dropout = 0,
                           .residual_dropout = 0};
  gpt::Model model = gpt::Model::empty(config);
  model.reset_parameters();
  model.to(device);
  optim::AdamW optimizer(model.parameters());
  const auto tokens = [&] { return randint(0, config.vocabulary, {1, kLength}).to(device); };
  // Attention must move q, k, v and its result in forward. In backward it must move q, k and v
  // again, and the four gradients.
  const std::int64_t attention = config.layers * 11 * kLength * config.width * 2;
  report("GPT-2 of width 128 with 2 layers, 1 x 1024", model, optimizer, tokens(), tokens(),
         {2 * config.layers, attention, attention});
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(Device)> models{
      {"cnn", report_cnn}, {"resnet18", report_resnet}, {"gpt2", report_gpt}};
  if (argc != 2 || !models.contains(argv[1])) {
    std::fputs("Usage: model-traffic cnn|resnet18|gpt2\n", stderr);
    return 2;
  }
  return dist::run({.ranks = 1, .device = DeviceType::CUDA}, [&](dist::ProcessGroup& world) {
    manual_seed(0);
    models.at(argv[1])(world.device());
  });
}
