#include "reporter.hpp"

#include <cmath>
#include <filesystem>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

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

/// Empty without one.
std::string slow_link(const dist::ProcessGroup& world) {
  return world.backend().find("slowed") != std::string::npos ? world.backend() : "";
}

const char* device_name(const dist::ProcessGroup& world) {
  return world.device().is_cpu() ? "cpu" : "cuda";
}

std::string describe_samples(const Data& data) {
  return fmt::format("{} training and {} test samples", data.train.size(), data.test.size());
}

std::string describe_model(const ModelSpec& spec, std::int64_t parameters) {
  return fmt::format("{}, {} parameters", fmt::join(spec.widths(), "-"), parameters);
}

std::string describe_ranks(const Flags& flags, const dist::ProcessGroup& world) {
  const std::string strategy = describe_strategy(flags);
  const std::string replicas =
      flags.ranks_per_replica() > 1
          ? counted(world.size() / flags.ranks_per_replica(), "replica") + ", "
          : "";
  return fmt::format("{} on {}, {} each; {} samples a step{}", world.size(), device_name(world),
                     counted(get_num_threads(), "thread"), flags.global_batch_size(world.size()),
                     strategy.empty() ? "" : "; " + replicas + strategy);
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

Reporter::Reporter(const Flags& flags, const Data& data, const data::DataLoader<2>& loader,
                   std::int64_t steps, const dist::ProcessGroup& world)
    : flags_(flags),
      spec_(data.spec),
      world_(world),
      loader_(loader),
      total_steps_(std::min(flags.max_steps, flags.epochs * loader.size())),
      first_step_(steps),
      steps_(steps),
      epoch_samples_(data.train.size()) {
  const std::vector<std::int64_t> widths = spec_.widths();
  for (std::size_t i = 1; i < widths.size(); ++i) parameters_ += (widths[i - 1] + 1) * widths[i];
  if (world.rank() == 0) print_opening(data);
  if (world.rank() == 0 && !flags.metrics.empty()) {
    metrics_.emplace(flags.metrics,
                     MetricsFile::Setting{spec_.is_regression(), world.size(), device_name(world),
                                          slow_link(world)},
                     loader.position().epoch);
  }
  if (!flags.report.empty()) recorder_.emplace(describe_run(data), world);
}

void Reporter::print_opening(const Data& data) {
  const std::int64_t steps_per_epoch = loader_.size();
  bar_.print(fmt::format("data   {}: {}", data.description, describe_samples(data)));
  for (const std::string& note : data.notes) bar_.print(kIndent + note);
  bar_.print("model  " + describe_model(spec_, parameters_));
  bar_.print("ranks  " + describe_ranks(flags_, world_));
  if (constexpr int kFewSteps = 100; spec_.table && flags_.epochs * steps_per_epoch < kFewSteps) {
    bar_.print(fmt::format("hint   {} steps are few to learn in; try --epochs {}",
                           flags_.epochs * steps_per_epoch, 3 * kFewSteps / steps_per_epoch));
  }
  if (!slow_link(world_).empty()) bar_.print("link   " + slow_link(world_));
  if (steps_ > 0)
    bar_.print(fmt::format("resume after step {}, from {}", steps_, in_quotes(flags_.checkpoint)));
}

report::Run Reporter::describe_run(const Data& data) const {
  report::Run run;
  run.data = data.description;
  run.facts = {{"Data", describe_samples(data)}};
  for (const std::string& note : data.notes) run.facts.emplace_back("", note);
  run.facts.emplace_back("Model", describe_model(spec_, parameters_));
  run.facts.emplace_back("Ranks", describe_ranks(flags_, world_));
  run.facts.emplace_back("Optimizer",
                         fmt::format("{}, {} learning rate {}", flags_.adamw ? "AdamW" : "SGD",
                                     flags_.cosine_schedule ? "cosine" : "constant", flags_.lr));
  run.slow_link = slow_link(world_);
  run.is_regression = spec_.is_regression();
  run.label = spec_.target.name;
  run.on_gpu = !world_.device().is_cpu();
  run.first_step = first_step_;
  if (metrics_) run.epochs = metrics_->kept();
  return run;
}

double Reporter::epochs_done() const {
  return static_cast<double>(loader_.position().epoch) +
         static_cast<double>(loader_.position().samples) / static_cast<double>(epoch_samples_);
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
  if (recorder_) recorder_->begin_epoch();
}

void Reporter::step(const Tensor& loss) {
  ++steps_;
  if (recorder_) recorder_->end_step(loss, epochs_done());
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
  // The hint times a whole all-reduce, which the other strategies do not make, and have no room
  // for.
  if (constexpr int kEnoughSteps = 20; world_.size() > 1 && describe_strategy(flags_).empty() &&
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
  const EpochRecord record{epochs_done(),     train_loss_,      test.loss,    test.score,
                           rmse(spec_, test), mae(spec_, test), test.samples, samples_per_second_};
  if (metrics_) metrics_->write(epoch_ + 1, record);
  if (recorder_) recorder_->end_epoch(record);
}

void Reporter::write_report(bool was_stopped) {
  if (!recorder_) return;
  // Repeating a finished run's command must not replace its page by an empty one.
  std::error_code error;
  const bool keep = first_step_ > 0 && steps_ == first_step_ &&
                    world_.any(world_.rank() == 0 && std::filesystem::exists(flags_.report, error));
  if (!keep) recorder_->write(flags_.report, was_stopped);
  if (world_.rank() == 0)
    bar_.print("report " + in_quotes(flags_.report) + (keep ? " is left as it was" : ""));
}

void Reporter::stop() {
  if (world_.rank() == 0)
    bar_.print(fmt::format("saved  step {} in {}; the same command goes on from there", steps_,
                           in_quotes(flags_.checkpoint)));
  write_report(true);
}

void Reporter::finish() {
  if (world_.rank() == 0) {
    bar_.print(fmt::format(
        "done   {} in {:.1f} s{}", counted(steps_ - first_step_, "step"), seconds_since(start_),
        flags_.save.empty() ? "" : "; the weights are in " + in_quotes(flags_.save)));
  }
  write_report(false);
}

}  // namespace mlp
