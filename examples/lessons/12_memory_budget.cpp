// A memory budget: recomputation, mixed precision and micro-batches
//
// Measures the peak memory of one training step, with each remedy alone and with all three.

#include "lesson.hpp"

using namespace lesson;

constexpr int kRows = 4096;
constexpr int kWidth = 128;
constexpr int kLayers = 25;
constexpr double kBudget = 16e6;  // In bytes.

struct Plan {
  int segment = 0;  // The layers that are recomputed together. With 0, nothing is recomputed.
  bool bfloat16 = false;
  int passes = 1;
};

struct Result {
  double fixed = 0;  // The bytes of the weights, their gradients and the optimizer's state.
  double saved = 0;  // The bytes that forward has saved for backward.
  double peak = 0;
  int layer_runs = 0;
  Tensor gradient;
};

double bytes_in_use() { return static_cast<double>(memory_stats().allocated_bytes); }

Result measure(const char* title, const Plan& plan) {
  const Batch batch = make_batch(kRows, 0);
  const double before = bytes_in_use();
  nn::Sequential model = make_model(kWidth, kLayers);
  optim::AdamW optimizer(model.parameters(), {.lr = 0});
  loss_on(batch.every(kRows, 0), model).backward();
  optimizer.step();  // This makes the optimizer's state.
  Result result{.fixed = bytes_in_use() - before, .gradient = {}};
  optimizer.zero_grad();

  const auto run_layers = [&](Tensor x, int first, int count) {
    for (int layer = first; layer < std::min(first + count, kLayers); ++layer) {
      x = model[2 * layer + 1](model[2 * layer](x));
      ++result.layer_runs;
    }
    return x;
  };
  const auto forward = [&](const Batch& part) {
    const AutocastGuard autocast(plan.bfloat16);
    Tensor x = plan.segment == 0 ? run_layers(part.x, 0, kLayers) : part.x;
    for (int first = 0; plan.segment > 0 && first < kLayers; first += plan.segment)
      x = recompute([=](const Tensor& h) { return run_layers(h, first, plan.segment); }, x);
    return cross_entropy(model[2 * kLayers](x), part.y) / plan.passes;
  };

  reset_peak_memory_stats();
  for (int pass = 0; pass < plan.passes; ++pass) {
    const double start = bytes_in_use();
    const Tensor loss = forward(batch.every(plan.passes, pass));
    result.saved = bytes_in_use() - start;
    loss.backward();
  }
  result.peak = static_cast<double>(memory_stats().peak_allocated_bytes) - before;
  result.gradient = pack(gradients_of(model.parameters()));
  std::printf("%-24s %7.1f %7.1f %7.1f %9.1f   %s\n", title, result.fixed / 1e6, result.saved / 1e6,
              result.peak / 1e6, 1.0 * result.layer_runs / (kLayers * plan.passes),
              result.peak <= kBudget ? "yes" : "no");
  return result;
}

int main() {
  std::printf("One step of %d layers on %d rows. The budget is %.0f MB.\n\n", kLayers, kRows,
              kBudget / 1e6);
  std::printf("Megabytes                  fixed   saved    peak  forwards   fits\n");
  const Result plain = measure("No remedy", {});
  const Result recomputed = measure("Recompute 5 at a time", {.segment = 5});
  const Result whole = measure("Recompute all at once", {.segment = kLayers});
  const Result mixed = measure("bfloat16", {.bfloat16 = true});
  const Result parts = measure("4 micro-batches", {.passes = 4});
  const Result all = measure("All three", {.segment = 5, .bfloat16 = true, .passes = 4});

  const auto error = [&](const Result& result) {
    return distance(result.gradient, plain.gradient) / square(plain.gradient).sum().sqrt().item();
  };
  std::printf("\nRelative error of the gradient in bfloat16: %.2g\n", error(mixed));
  claim(plain.saved > 5 * plain.fixed, "on a large batch, the activations take most of the memory");
  claim(recomputed.saved < plain.saved / 4 && recomputed.layer_runs == 2 * plain.layer_runs &&
            equal(recomputed.gradient, plain.gradient),
        "recomputation trades them for a second forward pass, and changes no bit");
  claim(whole.saved < recomputed.saved && whole.peak > 0.9 * plain.peak,
        "one long segment saves nothing at the peak, since backward rebuilds all of it");
  claim(mixed.saved < 0.6 * plain.saved && error(mixed) < 0.1,
        "bfloat16 about halves the activations, and moves the gradient by under 10%");
  claim(parts.saved < 0.3 * plain.saved && error(parts) < 1e-4,
        "a quarter of the rows needs a quarter of the activations");
  claim(std::min({recomputed.peak, mixed.peak, parts.peak}) > kBudget && all.peak <= kBudget,
        "no remedy alone meets the budget, but together they do");
  return exit_code;
}
