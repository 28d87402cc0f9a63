// Pipelines: micro-batches, the bubble, and one forward for one backward
//
// Puts one layer on each of four ranks, and draws a step with 1, 4 and 8 micro-batches.

#include <algorithm>
#include <chrono>
#include <string>
#include <thread>

#include "lesson.hpp"

using namespace lesson;

constexpr int kStages = 4;
constexpr int kRows = 96;
constexpr double kSecondsPerRow =
    0.00025;  // For one stage's forward. Its backward takes twice that.

/// Passes its input on unchanged, but takes the time of a large layer. It sleeps, so that all the
/// stages can work at once on a laptop with fewer cores.
struct PretendWork : nn::Layer {
  static Tensor work(const std::string& name, const Tensor& rows, double seconds_per_row) {
    const TraceScope traced(name);
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds_per_row * rows.size(0)));
    return rows.clone();
  }
  Tensor forward(const Tensor& x) override {
    const std::string number = std::to_string(calls++);
    return custom_op(
        "pretend_work", {x}, [&](OpContext&) { return work("F" + number, x, kSecondsPerRow); },
        [number](const OpContext&, const Tensor& gradient) {
          return std::vector{work("B" + number, gradient, 2 * kSecondsPerRow)};
        });
  }

  int calls = 0;
};

struct Step {
  double loss = 0, gradient_norm = 0, seconds = 0;
  std::vector<dist::TraceSpan> passes;
  std::vector<int> most_held = std::vector<int>(kStages);  // Micro-batches awaiting their backward.
};

Step run_step(int micro_batches, const dist::DeviceMesh& mesh) {
  const Batch batch = make_batch(kRows, 0);
  dist::Pipeline net(mesh);
  for (int stage = 0; stage < kStages; ++stage) {
    net.append(nn::Linear(16, stage == kStages - 1 ? 4 : 16), stage);
    net.append(PretendWork(), stage);
  }
  dist::DistributedDataParallel model(net, mesh.data());
  const auto loss = [](const Tensor& logits, const Tensor& y) { return cross_entropy(logits, y); };

  Step step;
  const TraceScope traced("Micro-batches: " + std::to_string(micro_batches));
  const dist::Profiler profiler(mesh.world());
  const dist::PipelineStepOptions options{.micro_batches = micro_batches, .overlap = false};
  step.loss = net.forward_backward(model, batch.x, batch.y, loss, options).item();
  step.gradient_norm = optim::clip_grad_norm_(net.parameters(), 1e9).item();

  std::vector<int> held(kStages);
  for (const dist::TraceSpan& span : profiler.collect()) {
    if (span.name[0] != 'F' && span.name[0] != 'B') continue;
    step.passes.push_back(span);
    step.seconds = std::max(step.seconds, span.start + span.duration - step.passes[0].start);
    held[span.rank] += span.name[0] == 'F' ? 1 : -1;
    step.most_held[span.rank] = std::max(step.most_held[span.rank], held[span.rank]);
  }
  return step;
}

/// Returns the time of a step whose transfers take no time.
double shortest_time(int micro_batches) {
  return (micro_batches + kStages - 1) * 3 * kSecondsPerRow * kRows / micro_batches;
}

void draw(int micro_batches, const Step& step, double full_seconds) {
  std::printf("Micro-batches: %d. The step takes %.0f ms, and cannot take under %.0f.\n",
              micro_batches, 1e3 * step.seconds, 1e3 * shortest_time(micro_batches));
  std::vector<std::string> lines(kStages, std::string(96, '.'));
  const auto column = [&](double time) {
    return 95 * (time - step.passes[0].start) / full_seconds;
  };
  for (const dist::TraceSpan& pass : step.passes) {
    const char mark = (pass.name[0] == 'F' ? 'A' : 'a') + std::stoi(pass.name.substr(1)) % 26;
    for (int at = column(pass.start); at <= column(pass.start + pass.duration); ++at)
      lines[pass.rank][at] = mark;
  }
  for (const std::string& line : lines) std::printf("  %s\n", line.c_str());
}

int main() {
  dist::spawn({.ranks = kStages, .threads = 1}, [](dist::ProcessGroup& world) {
    const dist::DeviceMesh mesh(world, {.pipeline = kStages});
    const Step one = run_step(1, mesh), four = run_step(4, mesh), eight = run_step(8, mesh);
    if (world.rank() != 0) return;

    std::printf("A line is a stage. A is the first micro-batch's forward, and a its backward.\n\n");
    const double scale = std::max({one.seconds, four.seconds, eight.seconds});
    draw(1, one, scale);
    draw(4, four, scale);
    draw(8, eight, scale);

    std::printf("\n");
    claim(std::abs(eight.loss - one.loss) < kRounding &&
              std::abs(eight.gradient_norm - one.gradient_norm) < kRounding,
          "micro-batches change neither the loss nor the gradient's norm");
    claim(one.seconds >= shortest_time(1), "without them, only one stage works at a time");
    claim(four.seconds >= shortest_time(4) && eight.seconds >= shortest_time(8),
          "with M of them and S stages, a step lasts at least M + S - 1 of their passes");
    claim(four.most_held[0] == kStages && eight.most_held == four.most_held,
          "however many there are, a stage holds the activations of at most S");
  });
  return exit_code;
}
