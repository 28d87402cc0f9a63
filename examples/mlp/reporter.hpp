#pragma once

#include <chrono>
#include <optional>

#include <lockstep/data/loader.hpp>

#include "data.hpp"
#include "flags.hpp"
#include "loss_log.hpp"
#include "metrics_file.hpp"
#include "progress_bar.hpp"
#include "report/recorder.hpp"

namespace mlp {

struct Scores {
  double loss;
  double score;  ///< The accuracy, or for regression the mean absolute error, standardised.
  std::int64_t samples;
};

/// What --evaluate prints.
void report_evaluation(const Data& data, const Scores& test,
                       const lockstep::dist::ProcessGroup& world);

/// Everything that a run says: the opening lines, the progress bar, a line for each epoch, the
/// metrics file and the report. Every rank makes the same calls, and rank 0 writes.
class Reporter {
 public:
  /// `steps` have been taken before, by the run that this one resumes.
  Reporter(const Flags& flags, const Data& data, const lockstep::data::DataLoader<2>& loader,
           std::int64_t steps, const lockstep::dist::ProcessGroup& world);

  void begin_epoch();
  void step(const lockstep::Tensor& loss);
  /// Collective. Stops the clock, so that evaluation does not count against samples/s.
  void end_training(const LossLog& losses);
  void end_epoch(const Scores& test);
  /// Collective, as is `stop`.
  void finish();
  /// In place of the epoch's end and `finish`, when a signal has stopped the run.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;
  std::string epoch_label() const;
  double epochs_done() const;
  void print_opening(const Data& data);
  report::Run describe_run(const Data& data) const;
  void write_report(bool was_stopped);
  void hint_if_bound_by_exchange(double step_seconds);

  const Flags& flags_;
  const ModelSpec& spec_;
  lockstep::dist::ProcessGroup world_;
  const lockstep::data::DataLoader<2>& loader_;
  std::int64_t parameters_ = 0;
  std::int64_t total_steps_;
  ProgressBar bar_;
  std::optional<MetricsFile> metrics_;
  std::optional<report::Recorder> recorder_;
  Clock::time_point start_ = Clock::now();
  std::int64_t first_step_;
  std::int64_t steps_;
  bool hint_considered_ = false;

  // The epoch under way.
  std::int64_t epoch_samples_;
  std::int64_t epoch_ = 0;
  Clock::time_point epoch_start_;
  std::int64_t first_step_of_epoch_ = 0;
  std::int64_t first_sample_ = 0;
  double train_loss_ = 0;
  double samples_per_second_ = 0;
};

}  // namespace mlp
