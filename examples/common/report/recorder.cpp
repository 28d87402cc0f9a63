#include "recorder.hpp"

#include <algorithm>
#include <fstream>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/data/formats.hpp>

#include "../text.hpp"

namespace common::report {
namespace {

using namespace lockstep;

constexpr std::int64_t kProfiledSteps = 30;
constexpr std::size_t kMaxLosses = 400;

/// The peak resident memory of this process, or 0 if the system does not report it. `getrusage` is
/// not used, because its peak includes the memory of the parent process before `exec`.
double peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return 1024 * kibibytes;
}

}  // namespace

Recorder::Recorder(RunSummary run, const dist::ProcessGroup& world)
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

void Recorder::end_epoch(const EpochRecord& record) {
  // The page shows only the last epoch's details.
  if (!run_.epochs.empty()) run_.epochs.back().test.details = {};
  run_.epochs.push_back(record);
}

void Recorder::keep_loss(const Tensor& loss, double epochs) {
  losses_.emplace_back(epochs, loss);
  if (losses_.size() < kMaxLosses) return;
  // The list is full. Drop every second loss, and keep half as many from now on.
  for (std::size_t i = 1; i < kMaxLosses / 2; ++i) losses_[i] = losses_[2 * i];
  losses_.resize(kMaxLosses / 2);
  steps_between_losses_ *= 2;
}

void Recorder::end_profile() {
  // Collecting the spans allocates tensors. Read the peak before that and reset it afterwards, so
  // that those tensors do not count as the training's memory.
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
    data::write_file(path, make_page(run_));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(concat("--report: ", error.what()));
  }
}

}  // namespace common::report
