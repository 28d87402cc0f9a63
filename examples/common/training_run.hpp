#pragma once

#include <lockstep/lockstep.hpp>

#include "changeable_settings.hpp"
#include "early_stopping.hpp"
#include "flags.hpp"
#include "loss_log.hpp"
#include "ranks.hpp"

namespace common {

/// Counts the steps of a run, and decides when it ends: after --epochs, at --max-steps, early, or
/// on a signal. With --checkpoint, it also saves the run and resumes it. Its functions use
/// collectives, so all ranks must call them in the same order.
class TrainingRun {
 public:
  /// `epoch_samples` is the size of the training set. `flags` and `loader` must outlive the run.
  TrainingRun(const Flags& flags, const Ranks& ranks, lockstep::data::DataLoader<2>& loader,
              std::int64_t epoch_samples);
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;

  /// Ends the run when `stopping` asks to, and saves it in the checkpoint. Call this before
  /// `resume`. `stopping` must outlive the run.
  void stop_early(EarlyStopping& stopping) { stopping_ = &stopping; }

  /// Turns checkpoints on, and restores the last one if there is one. With --checkpoint or
  /// --report, a signal from now on stops the run in good order. `add_own` lets the program track
  /// more state, and name its data and its own settings, before anything is restored. Throws if the
  /// checkpoint does not fit this run.
  void resume(lockstep::nn::Module& net, lockstep::optim::Optimizer& optimizer,
              const std::function<void(lockstep::dist::Checkpoint&)>& add_own);
  /// The settings that may change when the run resumes. `add_own` may add to them.
  ChangeableSettings& settings() { return settings_.value(); }

  /// The steps taken so far, including those before the run resumed.
  std::int64_t steps() const { return steps_; }
  /// How many steps a learning-rate schedule must be advanced to reach the loader's position. It
  /// differs from `steps` if the batch size changed when the run resumed.
  std::int64_t schedule_position() const;
  /// Whether training should go on.
  bool has_more() const;
  /// Whether a signal ended training early. Any checkpoint has then been saved.
  bool was_stopped() const { return stopped_ && has_steps_left(); }
  /// Whether that signal came in the middle of an epoch, which must then not be evaluated or ended.
  bool was_stopped_mid_epoch() const;

  /// Counts a step in which this rank had the mean `loss` over `rows` samples, and saves the
  /// checkpoint if one is due. Returns false if the loop over the batches must end early.
  bool step(const lockstep::Tensor& loss, std::int64_t rows);
  /// The losses of this epoch so far, over all ranks. Throws if one is not finite.
  const LossLog& losses();
  /// Saves the checkpoint. Call it after the epoch has been evaluated.
  void end_epoch();

 private:
  enum class Request : std::uint8_t { None, Save, Stop };

  bool has_steps_left() const;
  void save();
  Request agree_on_request() const;

  const Flags& flags_;
  lockstep::data::DataLoader<2>& loader_;
  lockstep::dist::ProcessGroup world_;
  std::int64_t epoch_samples_;
  std::int64_t steps_ = 0;
  EarlyStopping* stopping_ = nullptr;
  LossLog losses_;
  std::optional<lockstep::dist::Checkpoint> checkpoint_;
  std::optional<ChangeableSettings> settings_;
  std::optional<lockstep::dist::StopRequest> stop_;
  bool stopped_ = false;
  std::chrono::steady_clock::time_point last_save_ = std::chrono::steady_clock::now();
};

}  // namespace common
