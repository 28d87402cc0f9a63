#include "reporter.hpp"

#include <cmath>
#include <filesystem>
#include <iomanip>
#include <utility>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/threads.hpp>

#include "report/markup.hpp"
#include "score_summary.hpp"

namespace common {
namespace {

using namespace lockstep;
using report::fixed;

constexpr const char* kIndent = "       ";

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Formats a time as "4:05", or from one hour on as "1:04:05".
std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(seconds));
  const auto next = [](std::int64_t value) { return concat(value < 10 ? ":0" : ":", value); };
  return whole < 3600 ? concat(whole / 60, next(whole % 60))
                      : concat(whole / 3600, next(whole / 60 % 60), next(whole % 60));
}

/// Describes the simulated slow link of LOCKSTEP_LINK. Returns an empty text if there is none.
std::string slow_link(const dist::ProcessGroup& world) {
  return world.backend().find("slowed") != std::string::npos ? world.backend() : "";
}

const char* device_name(const dist::ProcessGroup& world) {
  return world.device().is_cpu() ? "cpu" : "cuda";
}

std::string describe_samples(const Description& description) {
  return concat(description.train_samples, " training and ", description.test_samples,
                " test samples");
}

std::string describe_model(const Description& description) {
  return concat(description.model, ", ", description.parameters, " parameters");
}

std::string describe_ranks(const Flags& flags, const dist::ProcessGroup& world) {
  const std::string strategy = describe_strategy(flags);
  const std::string replicas =
      flags.ranks_per_replica() > 1
          ? counted(world.size() / flags.ranks_per_replica(), "replica") + ", "
          : "";
  return concat(world.size(), " on ", device_name(world), ", ",
                counted(get_num_threads(), "thread"), " each; ",
                flags.global_batch_size(world.size()), " samples a step",
                strategy.empty() ? "" : "; " + replicas + strategy);
}

}  // namespace

void report_evaluation(const Description& description, const Evaluation& test,
                       const dist::ProcessGroup& world) {
  if (world.rank() != 0) return;
  ProgressBar out;
  out.print(concat("data   ", description.data, ": ", counted(test.samples, "test sample")));
  for (const std::string& note : description.notes) out.print(kIndent + note);
  for (const std::string& line : summarise_scores(description.scoring, test)) out.print(line);
  out.print("done   " + describe_scores(description.scoring, test));
  out.check_writes();
}

Reporter::Reporter(const Flags& flags, Description description, const data::DataLoader<2>& loader,
                   std::int64_t steps, const dist::ProcessGroup& world)
    : flags_(flags),
      description_(std::move(description)),
      world_(world),
      loader_(loader),
      total_steps_(std::min(flags.max_steps, flags.epochs * loader.size())),
      first_step_(steps),
      steps_(steps) {
  if (world.rank() == 0) print_opening();
  if (world.rank() == 0 && !flags.metrics.empty()) {
    metrics_.emplace(flags.metrics,
                     MetricsFile::Setting{description_.scoring.metrics, world.size(),
                                          device_name(world), slow_link(world)},
                     loader.position().epoch);
  }
  if (!flags.tensorboard.empty())
    curves_.emplace(flags.tensorboard, SummaryWriterOptions{.purge_step = steps + 1});
  if (!flags.report.empty()) recorder_.emplace(start_summary(), world);
}

void Reporter::print_opening() {
  bar_.print(concat("data   ", description_.data, ": ", describe_samples(description_)));
  for (const std::string& note : description_.notes) bar_.print(kIndent + note);
  bar_.print("model  " + describe_model(description_));
  bar_.print("ranks  " + describe_ranks(flags_, world_));
  for (const std::string& hint : description_.hints) bar_.print("hint   " + hint);
  if (!slow_link(world_).empty()) bar_.print("link   " + slow_link(world_));
  if (steps_ > 0)
    bar_.print(concat("resume after step ", steps_, ", from ", in_quotes(flags_.checkpoint)));
}

report::RunSummary Reporter::start_summary() const {
  report::RunSummary run;
  run.program = description_.program;
  run.data = description_.data;
  run.facts = {{"Data", describe_samples(description_)}};
  for (const std::string& note : description_.notes) run.facts.emplace_back("", note);
  run.facts.emplace_back("Model", describe_model(description_));
  run.facts.emplace_back("Ranks", describe_ranks(flags_, world_));
  run.facts.emplace_back(
      "Optimizer",
      concat(flags_.adamw ? "AdamW, " : "SGD, ", flags_.cosine_schedule ? "cosine" : "constant",
             " learning rate ", std::setprecision(15), flags_.lr()));
  run.slow_link = slow_link(world_);
  run.scoring = description_.scoring;
  run.on_gpu = !world_.device().is_cpu();
  run.first_step = first_step_;
  if (metrics_) run.epochs = metrics_->kept();
  return run;
}

double Reporter::epochs_done() const {
  return static_cast<double>(loader_.position().epoch) +
         static_cast<double>(loader_.position().samples) /
             static_cast<double>(description_.train_samples);
}

std::string Reporter::epoch_label() const {
  if (flags_.auto_epochs) return concat("epoch ", std::setw(3), epoch_ + 1);
  const auto digits = static_cast<int>(std::to_string(flags_.epochs).size());
  return concat("epoch ", std::setw(digits), epoch_ + 1, '/', flags_.epochs);
}

void Reporter::begin_epoch() {
  bar_.check_writes();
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
  // The bar shows rank 0's own loss. The mean over all ranks would need a collective, and the other
  // ranks do not know when rank 0 redraws.
  const std::int64_t samples = loader_.position().samples;
  const double seconds_per_step = seconds_since(start_) / static_cast<double>(steps_ - first_step_);
  const double seconds_left =
      seconds_per_step * static_cast<double>(std::max<std::int64_t>(total_steps_ - steps_, 0));
  const double speed = static_cast<double>(samples - first_sample_) / seconds_since(epoch_start_);
  bar_.draw(epoch_label(),
            static_cast<double>(samples) / static_cast<double>(description_.train_samples),
            concat("loss ", fixed(loss.item(), 4), "  ", fixed(speed, 0), " samples/s",
                   flags_.auto_epochs ? "" : "  " + clock_time(seconds_left) + " left"));
}

void Reporter::end_training(const LossLog& losses) {
  const double seconds = seconds_since(epoch_start_);
  train_loss_ = losses.total / losses.samples;
  samples_per_second_ = (losses.samples - static_cast<double>(first_sample_)) / seconds;
  // The hint times an all-reduce of all the gradients, so it suits only plain data parallelism. The
  // other strategies communicate differently, and may have no memory for a tensor of that size.
  if (constexpr int kEnoughSteps = 20; world_.size() > 1 && describe_strategy(flags_).empty() &&
                                       steps_ - first_step_of_epoch_ >= kEnoughSteps &&
                                       !std::exchange(hint_considered_, true)) {
    hint_if_communication_bound(seconds / static_cast<double>(steps_ - first_step_of_epoch_));
  }
}

/// Prints a hint if all-reducing the gradients takes over half of a step. On GPUs the host cannot
/// see how long a step waits, so this times a separate all-reduce of the same size.
void Reporter::hint_if_communication_bound(double step_seconds) {
  constexpr int kTries = 3;
  const Tensor gradients = zeros({description_.parameters}, {.device = world_.device()});
  world_.all_reduce(gradients);
  synchronize(world_.device());
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < kTries; ++i) world_.all_reduce(gradients);
  synchronize(world_.device());
  const double all_reduce_seconds = seconds_since(start) / kTries;
  if (world_.rank() != 0 || all_reduce_seconds < step_seconds / 2) return;
  bar_.print(concat("hint   waiting on other ranks takes most of a step (",
                    fixed(1e3 * all_reduce_seconds, 2), " ms to exchange the gradients, of ",
                    fixed(1e3 * step_seconds, 2),
                    " ms); try fewer --ranks, or a larger --batch-size"));
}

void Reporter::end_epoch(const Evaluation& test) {
  if (!std::isfinite(test.loss)) {
    throw std::runtime_error(concat("the test loss is not finite after step ", steps_,
                                    ", so nothing more was saved; lower --lr, or check the data"));
  }
  if (world_.rank() != 0) return;
  bar_.print(concat(
      epoch_label(), "  loss ", fixed(train_loss_, 4), "  ",
      test.validation_loss ? "best validation loss " + fixed(*test.validation_loss, 4) + "  " : "",
      describe_scores(description_.scoring, test), "  ", fixed(samples_per_second_, 0),
      " samples/s"));
  last_test_ = test;
  const EpochRecord record{epochs_done(), train_loss_, test, samples_per_second_};
  if (metrics_) metrics_->write(epoch_ + 1, record);
  write_curves(record);
  if (recorder_) recorder_->end_epoch(record);
}

void Reporter::write_curves(const EpochRecord& record) {
  if (!curves_) return;
  curves_->add_scalar("train_loss", record.train_loss, steps_);
  curves_->add_scalar("test_loss", record.test.loss, steps_);
  for (std::size_t i = 0; i < record.test.scores.size(); ++i)
    curves_->add_scalar(description_.scoring.metrics.at(i).key, record.test.scores[i], steps_);
  curves_->add_scalar("samples_per_second", record.samples_per_second, steps_);
}

void Reporter::write_report(bool was_stopped) {
  if (!recorder_) return;
  // Repeating the command of a finished run takes no steps. Keep that run's page, because the new
  // one would have no timings.
  std::error_code error;
  const bool keep = first_step_ > 0 && steps_ == first_step_ &&
                    world_.any(world_.rank() == 0 && std::filesystem::exists(flags_.report, error));
  if (!keep) recorder_->write(flags_.report, was_stopped);
  if (world_.rank() == 0)
    bar_.print("report " + in_quotes(flags_.report) + (keep ? " is left as it was" : ""));
}

void Reporter::stop() {
  if (metrics_) metrics_->finish();
  if (world_.rank() == 0) {
    bar_.print(
        flags_.checkpoint.empty()
            ? concat("stop   after step ", steps_, "; only --checkpoint would keep the weights")
            : concat("saved  step ", steps_, " in ", in_quotes(flags_.checkpoint),
                     "; the same command goes on from there"));
  }
  write_report(true);
}

void Reporter::finish() {
  if (metrics_) metrics_->finish();
  if (world_.rank() == 0) {
    for (const std::string& line : summarise_scores(description_.scoring, last_test_))
      bar_.print(line);
    bar_.print(concat("done   ", counted(steps_ - first_step_, "step"), " in ",
                      fixed(seconds_since(start_), 1), " s",
                      flags_.save.empty() ? "" : "; the weights are in " + in_quotes(flags_.save)));
  }
  write_report(false);
  bar_.check_writes();
}

}  // namespace common
