#pragma once

#include <chrono>
#include <optional>

#include <lockstep/data/loader.hpp>
#include <lockstep/data/summary_writer.hpp>

#include "flags.hpp"
#include "loss_log.hpp"
#include "metrics_file.hpp"
#include "progress_bar.hpp"
#include "report/recorder.hpp"

namespace common {

/// What a program tells the user about its data and its model.
struct Description {
  std::string program;
  std::string data;                     ///< Where the data comes from.
  std::vector<std::string> notes = {};  ///< Lines that say how the data was read.
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  std::string model;
  std::int64_t parameters = 0;  ///< The count for the whole model, even if it is sharded.
  Scoring scoring = {};
  std::vector<std::string> hints = {};  ///< Advice that is printed before training starts.
};

/// Prints, on rank 0, the result of a run that only evaluates.
void report_evaluation(const Description& description, const Evaluation& test,
                       const lockstep::dist::ProcessGroup& world);

/// Writes all of a run's output but the model: the opening lines, the progress bar, a line for each
/// epoch, the metrics file, the curves and the report. All ranks must make the same calls, since
/// some use collectives, but only rank 0 writes.
class Reporter {
 public:
  /// Prints the opening lines. `steps` is the number taken before this run resumed. `flags` and
  /// `loader` must outlive the reporter.
  Reporter(const Flags& flags, Description description, const lockstep::data::DataLoader<2>& loader,
           std::int64_t steps, const lockstep::dist::ProcessGroup& world);

  /// Starts the epoch's clock. Throws if stdout has failed, since the last epoch is saved by now.
  void begin_epoch();
  /// Counts a step, and redraws the progress bar if that is due.
  void step(const lockstep::Tensor& loss);
  /// Stops the epoch's clock. Call it before evaluating, which must not lower the samples/s.
  void end_training(const LossLog& losses);
  /// Prints and records the epoch's results. Throws if the test loss is not finite.
  void end_epoch(const Evaluation& test);
  /// Prints the last scores and the closing line, and writes the report. Throws if that or stdout
  /// has failed.
  void finish();
  /// Takes the place of `finish` when a signal has stopped the run.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;
  std::string epoch_label() const;
  double epochs_done() const;
  void print_opening();
  report::RunSummary start_summary() const;
  void write_curves(const EpochRecord& record);
  void write_report(bool was_stopped);
  void hint_if_communication_bound(double step_seconds);

  const Flags& flags_;
  Description description_;
  lockstep::dist::ProcessGroup world_;
  const lockstep::data::DataLoader<2>& loader_;
  std::int64_t total_steps_;
  ProgressBar bar_;
  std::optional<MetricsFile> metrics_;
  std::optional<lockstep::SummaryWriter> curves_;
  std::optional<report::Recorder> recorder_;
  Clock::time_point start_ = Clock::now();
  std::int64_t first_step_;
  std::int64_t steps_;
  bool hint_considered_ = false;
  Evaluation last_test_;

  // These describe the current epoch.
  std::int64_t epoch_ = 0;
  Clock::time_point epoch_start_;
  std::int64_t first_step_of_epoch_ = 0;
  std::int64_t first_sample_ = 0;
  double train_loss_ = 0;
  double samples_per_second_ = 0;
};

}  // namespace common
