#include "reporter.hpp"

#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/threads.hpp>

namespace mlp {
namespace {

using namespace lockstep;

constexpr const char* kIndent = "       ";

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(seconds));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// Errors in the label's own units.
double rmse(const ModelSpec& spec, const Scores& test) {
  return std::sqrt(test.loss) * spec.target.scale;
}
double mae(const ModelSpec& spec, const Scores& test) { return test.score * spec.target.scale; }

std::string describe(const ModelSpec& spec, const Scores& test) {
  return fmt::format("test loss {:.4f}  {}", test.loss,
                     spec.is_regression()
                         ? fmt::format("RMSE {:.5g}  MAE {:.5g}", rmse(spec, test), mae(spec, test))
                         : fmt::format("accuracy {:.2f}%", 100 * test.score));
}

}  // namespace

void report_evaluation(const Data& data, const Scores& test, const dist::ProcessGroup& world) {
  if (world.rank() != 0) return;
  ProgressBar out;
  out.print(fmt::format("data   {}: {}", data.description, counted(test.samples, "test sample")));
  for (const std::string& note : data.notes) out.print(kIndent + note);
  out.print("done   " + describe(data.spec, test));
}

Reporter::Reporter(const Flags& flags, const Data& data, const nn::Module& model,
                   std::int64_t steps_per_epoch, const dist::ProcessGroup& world)
    : flags_(flags),
      spec_(data.spec),
      world_(world),
      steps_per_epoch_(steps_per_epoch),
      total_steps_(std::min(flags.max_steps, flags.epochs * steps_per_epoch)) {
  if (world.rank() != 0) return;
  std::int64_t parameters = 0;
  for (const Tensor& parameter : model.parameters()) parameters += parameter.numel();

  bar_.print(fmt::format("data   {}: {} training and {} test samples", data.description,
                         data.train.size(), data.test.size()));
  for (const std::string& note : data.notes) bar_.print(kIndent + note);
  bar_.print(fmt::format("model  {}, {} parameters", fmt::join(spec_.widths(), "-"), parameters));
  bar_.print(fmt::format("ranks  {} on {}, {} each; {} samples a step", world.size(),
                         world.device().is_cpu() ? "cpu" : "cuda",
                         counted(get_num_threads(), "thread"),
                         flags.global_batch_size(world.size())));
  if (constexpr int kFewSteps = 100; spec_.table && flags.epochs * steps_per_epoch < kFewSteps) {
    bar_.print(fmt::format("hint   {} steps are few to learn in; try --epochs {}",
                           flags.epochs * steps_per_epoch, 3 * kFewSteps / steps_per_epoch));
  }
  if (!flags.metrics.empty()) metrics_.open(flags.metrics);
}

std::string Reporter::epoch_label() const {
  return fmt::format("epoch {:>{}}/{}", epoch_ + 1, std::to_string(flags_.epochs).size(),
                     flags_.epochs);
}

void Reporter::begin_epoch(std::int64_t epoch) {
  epoch_ = epoch;
  epoch_start_ = Clock::now();
  running_loss_.reset();
}

void Reporter::step(const Tensor& loss, std::int64_t rows) {
  running_loss_.add(loss, rows);
  ++steps_;
  if (world_.rank() != 0 || !bar_.is_due()) return;
  // The bar shows rank 0's latest loss: the global one would need all ranks to draw in step.
  const auto epoch_steps = static_cast<double>(steps_ - epoch_ * steps_per_epoch_);
  const auto batch = static_cast<double>(flags_.global_batch_size(world_.size()));
  const double seconds_per_step = seconds_since(start_) / static_cast<double>(steps_);
  bar_.draw(epoch_label(), epoch_steps / static_cast<double>(steps_per_epoch_),
            fmt::format("loss {:.4f}  {:.0f} samples/s  {} left", loss.item(),
                        epoch_steps * batch / seconds_since(epoch_start_),
                        clock_time(seconds_per_step * static_cast<double>(total_steps_ - steps_))));
}

void Reporter::end_training() {
  train_loss_ = running_loss_.compute(world_);
  const double samples = world_.sum(static_cast<double>(running_loss_.count()));
  samples_per_second_ = samples / seconds_since(epoch_start_);
}

void Reporter::end_epoch(const Scores& test) {
  if (!std::isfinite(train_loss_) || !std::isfinite(test.loss)) {
    throw std::runtime_error(fmt::format(
        "the loss is not finite in epoch {}, so nothing was saved; lower --lr, or check the data",
        epoch_ + 1));
  }
  if (world_.rank() != 0) return;
  bar_.print(fmt::format("{}  loss {:.4f}  {}  {:.0f} samples/s", epoch_label(), train_loss_,
                         describe(spec_, test), samples_per_second_));
  if (!flags_.metrics.empty()) write_metrics(test);
}

void Reporter::write_metrics(const Scores& test) {
  nlohmann::ordered_json line{
      {"epoch", epoch_ + 1}, {"train_loss", train_loss_}, {"test_loss", test.loss}};
  if (spec_.is_regression()) {
    line["test_rmse"] = rmse(spec_, test);
    line["test_mae"] = mae(spec_, test);
  } else {
    line["test_accuracy"] = test.score;
  }
  line["test_samples"] = test.samples;
  line["samples_per_second"] = samples_per_second_;
  line["ranks"] = world_.size();
  line["device"] = world_.device().is_cpu() ? "cpu" : "cuda";
  if (!(metrics_ << line.dump() << '\n' << std::flush)) {
    throw std::runtime_error("--metrics: cannot write " + in_quotes(flags_.metrics) + ": " +
                             std::generic_category().message(errno));
  }
}

void Reporter::finish() {
  if (world_.rank() != 0) return;
  bar_.print(
      fmt::format("done   {} in {:.1f} s{}", counted(steps_, "step"), seconds_since(start_),
                  flags_.save.empty() ? "" : "; the weights are in " + in_quotes(flags_.save)));
}

}  // namespace mlp
