#pragma once

#include <chrono>
#include <fstream>

#include <lockstep/distributed/mean.hpp>
#include <lockstep/nn/module.hpp>

#include "data.hpp"
#include "flags.hpp"
#include "progress_bar.hpp"

namespace mlp {

struct Scores {
  double loss;
  double score;  ///< The accuracy, or for regression the mean absolute error, standardised.
  std::int64_t samples;
};

/// What --evaluate prints.
void report_evaluation(const Data& data, const Scores& test,
                       const lockstep::dist::ProcessGroup& world);

/// Everything that a run says: the opening lines, the progress bar, a line for each epoch and the
/// metrics file. Every rank makes the same calls, and rank 0 writes.
class Reporter {
 public:
  Reporter(const Flags& flags, const Data& data, const lockstep::nn::Module& model,
           std::int64_t steps_per_epoch, const lockstep::dist::ProcessGroup& world);

  void begin_epoch(std::int64_t epoch);
  /// `loss` is this rank's mean over its `rows`.
  void step(const lockstep::Tensor& loss, std::int64_t rows);
  /// Collective. Stops the clock, so that evaluation does not count against samples/s.
  void end_training();
  void end_epoch(const Scores& test);
  void finish();

 private:
  using Clock = std::chrono::steady_clock;
  std::string epoch_label() const;
  void write_metrics(const Scores& test);

  const Flags& flags_;
  const ModelSpec& spec_;
  lockstep::dist::ProcessGroup world_;
  std::int64_t steps_per_epoch_;
  std::int64_t total_steps_;
  ProgressBar bar_;
  std::ofstream metrics_;
  Clock::time_point start_ = Clock::now();
  std::int64_t steps_ = 0;

  // The epoch under way.
  std::int64_t epoch_ = 0;
  Clock::time_point epoch_start_;
  lockstep::dist::Mean running_loss_;
  double train_loss_ = 0;
  double samples_per_second_ = 0;
};

}  // namespace mlp
