#include "reporter.hpp"

#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/threads.hpp>

namespace mlp {
namespace {

using namespace lockstep;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(seconds));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string counted(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

Reporter::Reporter(const Flags& flags, const Data& data, const nn::Module& model,
                   std::int64_t steps_per_epoch, const dist::ProcessGroup& world)
    : flags_(flags),
      world_(world),
      steps_per_epoch_(steps_per_epoch),
      total_steps_(std::min(flags.max_steps, flags.epochs * steps_per_epoch)) {
  if (world.rank() != 0) return;
  std::vector<std::int64_t> widths = flags.hidden;
  widths.insert(widths.begin(), data.features);
  widths.push_back(data.classes);
  std::int64_t parameters = 0;
  for (const Tensor& parameter : model.parameters()) parameters += parameter.numel();

  bar_.print(fmt::format("data   {}: {} training and {} test samples", data.description,
                         data.train.size(), data.test.size()));
  bar_.print(fmt::format("model  {}, {} parameters", fmt::join(widths, "-"), parameters));
  bar_.print(fmt::format("ranks  {} on {}, {} each; {} samples a step", world.size(),
                         world.device().is_cpu() ? "cpu" : "cuda",
                         counted(get_num_threads(), "thread"),
                         flags.global_batch_size(world.size())));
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
  bar_.print(fmt::format("{}  loss {:.4f}  test loss {:.4f}  accuracy {:.2f}%  {:.0f} samples/s",
                         epoch_label(), train_loss_, test.loss, 100 * test.accuracy,
                         samples_per_second_));
  if (!flags_.metrics.empty()) write_metrics(test);
}

void Reporter::write_metrics(const Scores& test) {
  const nlohmann::ordered_json line{
      {"epoch", epoch_ + 1},          {"train_loss", train_loss_},
      {"test_loss", test.loss},       {"test_accuracy", test.accuracy},
      {"test_samples", test.samples}, {"samples_per_second", samples_per_second_},
      {"ranks", world_.size()},       {"device", world_.device().is_cpu() ? "cpu" : "cuda"}};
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
