#pragma once

#include <lockstep/lockstep.hpp>

#include "data.hpp"
#include "flags.hpp"
#include "loss_log.hpp"
#include "ranks.hpp"

namespace mlp {

/// How far training has got, and all that makes it stop and go on again: --max-steps, checkpoints
/// and signals. Every call is collective.
class Progress {
 public:
  /// Resumes from the checkpoint, if there is one.
  Progress(const Flags& flags, const Data& data, lockstep::nn::Module& net,
           lockstep::optim::Optimizer& optimizer, lockstep::data::DataLoader<2>& loader,
           const Ranks& ranks);

  std::int64_t steps() const { return steps_; }
  /// The steps that this batch size would have taken to get here.
  std::int64_t place_in_schedule() const;
  bool has_more() const;
  /// A signal has ended training early, and the checkpoint is saved.
  bool was_stopped() const { return stopped_ && has_steps_left(); }
  /// The same, in the middle of an epoch.
  bool must_leave_epoch() const;

  /// Counts a step. False if the epoch is to end early.
  bool step(const lockstep::Tensor& loss, std::int64_t rows);
  /// The epoch's losses so far.
  const LossLog& losses();
  void end_epoch();

 private:
  bool has_steps_left() const;
  void save();

  const Flags& flags_;
  const lockstep::data::DataLoader<2>& loader_;
  lockstep::dist::ProcessGroup world_;
  std::int64_t epoch_samples_;
  std::int64_t steps_ = 0;
  LossLog losses_;
  std::optional<lockstep::dist::Checkpoint> checkpoint_;
  std::optional<lockstep::dist::StopRequest> stop_;
  bool stopped_ = false;
};

}  // namespace mlp
