#include "reporter.hpp"

#include <cmath>
#include <filesystem>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/autograd/factories.hpp>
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

bool is_slowed(const dist::ProcessGroup& world) {
  return world.backend().find("slowed") != std::string::npos;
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
                   const data::DataLoader<2>& loader, std::int64_t steps,
                   const dist::ProcessGroup& world)
    : flags_(flags),
      spec_(data.spec),
      world_(world),
      loader_(loader),
      total_steps_(std::min(flags.max_steps, flags.epochs * loader.size())),
      first_step_(steps),
      steps_(steps),
      epoch_samples_(data.train.size()) {
  for (const Tensor& parameter : model.parameters()) parameters_ += parameter.numel();
  if (world.rank() != 0) return;
  const std::int64_t steps_per_epoch = loader.size();
  bar_.print(fmt::format("data   {}: {} training and {} test samples", data.description,
                         data.train.size(), data.test.size()));
  for (const std::string& note : data.notes) bar_.print(kIndent + note);
  bar_.print(fmt::format("model  {}, {} parameters", fmt::join(spec_.widths(), "-"), parameters_));
  bar_.print(fmt::format("ranks  {} on {}, {} each; {} samples a step", world.size(),
                         world.device().is_cpu() ? "cpu" : "cuda",
                         counted(get_num_threads(), "thread"),
                         flags.global_batch_size(world.size())));
  if (constexpr int kFewSteps = 100; spec_.table && flags.epochs * steps_per_epoch < kFewSteps) {
    bar_.print(fmt::format("hint   {} steps are few to learn in; try --epochs {}",
                           flags.epochs * steps_per_epoch, 3 * kFewSteps / steps_per_epoch));
  }
  if (is_slowed(world)) bar_.print("link   " + world.backend());
  if (steps > 0)
    bar_.print(fmt::format("resume after step {}, from {}", steps, in_quotes(flags.checkpoint)));
  if (!flags.metrics.empty()) open_metrics();
}

/// A resumed run keeps the records of the epochs that its checkpoint has behind it.
void Reporter::open_metrics() {
  std::error_code error;
  if (steps_ == 0 || !std::filesystem::is_regular_file(flags_.metrics, error))
    return metrics_.open(flags_.metrics);
  std::ifstream earlier(flags_.metrics);
  std::uintmax_t kept = 0;
  for (std::string line; std::getline(earlier, line) && !earlier.eof(); kept += line.size() + 1) {
    const auto record = nlohmann::ordered_json::parse(line, nullptr, false);
    if (!record.contains("epoch") || record["epoch"] > loader_.position().epoch) break;
  }
  std::filesystem::resize_file(flags_.metrics, kept, error);
  metrics_.open(flags_.metrics, std::ios::app);
}

std::string Reporter::epoch_label() const {
  return fmt::format("epoch {:>{}}/{}", epoch_ + 1, std::to_string(flags_.epochs).size(),
                     flags_.epochs);
}

void Reporter::begin_epoch() {
  epoch_ = loader_.position().epoch;
  first_sample_ = loader_.position().samples;
  first_step_of_epoch_ = steps_;
  epoch_start_ = Clock::now();
}

void Reporter::step(const Tensor& loss) {
  ++steps_;
  if (world_.rank() != 0 || !bar_.is_due()) return;
  // The bar shows rank 0's latest loss: the global one would need all ranks to draw in step.
  const std::int64_t samples = loader_.position().samples;
  const double seconds_per_step = seconds_since(start_) / static_cast<double>(steps_ - first_step_);
  bar_.draw(epoch_label(), static_cast<double>(samples) / static_cast<double>(epoch_samples_),
            fmt::format("loss {:.4f}  {:.0f} samples/s  {} left", loss.item(),
                        static_cast<double>(samples - first_sample_) / seconds_since(epoch_start_),
                        clock_time(seconds_per_step * static_cast<double>(std::max<std::int64_t>(
                                                          total_steps_ - steps_, 0)))));
}

void Reporter::end_training(const LossLog& losses) {
  const double seconds = seconds_since(epoch_start_);
  train_loss_ = losses.total / losses.samples;
  samples_per_second_ = (losses.samples - static_cast<double>(first_sample_)) / seconds;
  if (constexpr int kEnoughSteps = 20; world_.size() > 1 &&
                                       steps_ - first_step_of_epoch_ >= kEnoughSteps &&
                                       !std::exchange(hint_considered_, true)) {
    hint_if_bound_by_exchange(seconds / static_cast<double>(steps_ - first_step_of_epoch_));
  }
}

/// On GPUs the host cannot see how long a step waits, so this times the exchange by itself.
void Reporter::hint_if_bound_by_exchange(double step_seconds) {
  constexpr int kTries = 3;
  const Tensor gradients = zeros({parameters_}, {.device = world_.device()});
  world_.all_reduce(gradients);
  synchronize(world_.device());
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < kTries; ++i) world_.all_reduce(gradients);
  synchronize(world_.device());
  const double exchange = seconds_since(start) / kTries;
  if (world_.rank() != 0 || exchange < step_seconds / 2) return;
  bar_.print(
      fmt::format("hint   waiting on other ranks takes most of a step ({:.2f} ms to exchange the "
                  "gradients, of {:.2f} ms); try fewer --ranks, or a larger --batch-size",
                  1e3 * exchange, 1e3 * step_seconds));
}

void Reporter::end_epoch(const Scores& test) {
  if (!std::isfinite(test.loss)) {
    throw std::runtime_error(
        fmt::format("the test loss is not finite after step {}, so nothing more was saved; lower "
                    "--lr, or check the data",
                    steps_));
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
  if (is_slowed(world_)) line["link"] = world_.backend();
  if (!(metrics_ << line.dump() << '\n' << std::flush)) {
    throw std::runtime_error("--metrics: cannot write " + in_quotes(flags_.metrics) + ": " +
                             std::generic_category().message(errno));
  }
}

void Reporter::stop() {
  if (world_.rank() == 0)
    bar_.print(fmt::format("saved  step {} in {}; the same command goes on from there", steps_,
                           in_quotes(flags_.checkpoint)));
}

void Reporter::finish() {
  if (world_.rank() != 0) return;
  bar_.print(fmt::format(
      "done   {} in {:.1f} s{}", counted(steps_ - first_step_, "step"), seconds_since(start_),
      flags_.save.empty() ? "" : "; the weights are in " + in_quotes(flags_.save)));
}

}  // namespace mlp
