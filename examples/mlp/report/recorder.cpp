#include "recorder.hpp"

#include <algorithm>
#include <fstream>

#include <lockstep/autograd/factories.hpp>

#include "../text.hpp"
#include "replace_file.hpp"

namespace mlp::report {
namespace {

using namespace lockstep;

constexpr std::int64_t kProfiledSteps = 30;
constexpr std::size_t kMostLosses = 400;

/// 0 if the system does not say. getrusage would count the program that started this one too.
double peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return 1024 * kibibytes;
}

}  // namespace

Recorder::Recorder(Run run, const dist::ProcessGroup& world)
    : run_(std::move(run)), world_(world), profiler_(std::in_place, world) {}

void Recorder::mark(std::string_view name) const {
  if (profiler_) const TraceScope instant(name);
}

void Recorder::begin_epoch() { mark(kEpochBegins); }

void Recorder::end_step(const Tensor& loss, double epochs) {
  mark(kStepEnds);
  if (world_.rank() == 0 && run_.steps % steps_between_losses_ == 0) keep_loss(loss, epochs);
  if (++run_.steps == kProfiledSteps) end_profile();
}

void Recorder::keep_loss(const Tensor& loss, double epochs) {
  losses_.emplace_back(epochs, loss);
  if (losses_.size() < kMostLosses) return;
  for (std::size_t i = 1; i < kMostLosses / 2; ++i) losses_[i] = losses_[2 * i];
  losses_.resize(kMostLosses / 2);
  steps_between_losses_ *= 2;
}

void Recorder::end_profile() {
  // Collecting takes tensors, which are not the training's.
  peak_while_profiling_ = memory_stats(world_.device()).peak_allocated_bytes;
  const std::vector<Span> spans = profiler_->collect();
  profiler_.reset();
  reset_peak_memory_stats(world_.device());
  if (world_.rank() == 0) run_.profile = analyse(spans, world_.size());
}

void Recorder::gather_memory() {
  const auto tensors = static_cast<double>(
      std::max(peak_while_profiling_, memory_stats(world_.device()).peak_allocated_bytes));
  const std::vector<double> own{tensors, peak_resident_bytes()};
  const std::vector<double> all = world_.all_gather(tensor(own)).to_vector<double>();
  for (std::size_t i = 0; i < all.size(); i += 2) run_.memory.push_back({all[i], all[i + 1]});
}

void Recorder::write(const std::string& path, bool was_stopped) {
  if (profiler_) end_profile();
  gather_memory();
  if (world_.rank() != 0) return;
  run_.was_stopped = was_stopped;
  for (const auto& [epochs, loss] : losses_) run_.batch_losses.push_back({epochs, loss.item()});
  try {
    replace_file(path, make_page(run_));
  } catch (const std::system_error& error) {
    throw std::runtime_error(
        concat("--report: cannot write ", in_quotes(path), ": ", error.code().message()));
  }
}

}  // namespace mlp::report
