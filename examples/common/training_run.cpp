#include "training_run.hpp"

namespace common {

using namespace lockstep;

TrainingRun::TrainingRun(const Flags& flags, const Ranks& ranks, data::DataLoader<2>& loader,
                         std::int64_t epoch_samples)
    : flags_(flags),
      loader_(loader),
      world_(ranks.world),
      epoch_samples_(epoch_samples),
      losses_(ranks.replicas) {}

void TrainingRun::resume(nn::Module& net, optim::Optimizer& optimizer,
                         const std::function<void(dist::Checkpoint&)>& add_own) {
  if (!flags_.report.empty()) stop_.emplace();
  if (flags_.checkpoint.empty()) return;
  dist::Checkpoint& checkpoint = checkpoint_.emplace(flags_.checkpoint, world_);
  checkpoint.track("model", net);
  checkpoint.track("optimizer", optimizer);
  checkpoint.track("loader", loader_);
  checkpoint.track("steps", steps_);
  checkpoint.track("epoch_loss", losses_.total);
  checkpoint.track("epoch_samples", losses_.samples);
  if (stopping_ != nullptr) checkpoint.track("early_stopping", *stopping_);
  checkpoint.require_same("--optimizer", flags_.adamw          ? "adamw"
                                         : flags_.momentum > 0 ? "sgd with momentum"
                                                               : "sgd");
  checkpoint.require_same("--seed", concat(flags_.seed));
  ChangeableSettings& settings = settings_.emplace(checkpoint);
  settings.add("--batch-size", concat(flags_.global_batch_size(world_.size())));
  settings.add("--load", flags_.load);
  settings.add("--lr", concat(flags_.lr()));
  settings.add("--momentum", concat(flags_.momentum));
  settings.add("--precision", name_of(flags_.precision));
  settings.add("--schedule", flags_.cosine_schedule
                                 ? concat("cosine over ", flags_.epochs, " epochs")
                                 : "constant");
  checkpoint.mention_changes("the strategy", describe_strategy(flags_));
  add_own(checkpoint);
  if (checkpoint.restore() && world_.rank() == 0 && !has_steps_left())
    settings.require_unchanged(flags_, loader_.position());
  // Discard the saved learning rate. The program advances its schedule to `schedule_position`
  // again, so that a changed --lr or --epochs takes effect.
  optimizer.set_lr(flags_.lr());
  if (!stop_) stop_.emplace();
}

std::int64_t TrainingRun::schedule_position() const {
  const std::int64_t batch = flags_.global_batch_size(world_.size());
  return loader_.position().epoch * loader_.size() +
         (loader_.position().samples + batch - 1) / batch;
}

bool TrainingRun::has_more() const { return !stopped_ && has_steps_left(); }

bool TrainingRun::has_steps_left() const {
  if (stopping_ != nullptr && stopping_->should_stop()) return false;
  return loader_.position().epoch < flags_.epochs && steps_ < flags_.max_steps;
}

bool TrainingRun::step(const Tensor& loss, std::int64_t rows) {
  losses_.add(++steps_, loss, rows);
  const Request request = agree_on_request();
  stopped_ = request == Request::Stop;
  // After an epoch's last batch, the loop runs to its end even if a signal came. `end_epoch` then
  // saves, so a periodic checkpoint is not needed here.
  const bool is_last = loader_.position().samples == epoch_samples_;
  if (stopped_ || (steps_ % flags_.checkpoint_every == 0 && !is_last)) {
    save();
  } else if (request == Request::Save && !is_last) {
    losses_.flush();
    checkpoint_->save_async();
    last_save_ = std::chrono::steady_clock::now();
  }
  return is_last || has_more();
}

bool TrainingRun::was_stopped_mid_epoch() const {
  return stopped_ && loader_.position().samples > 0 && steps_ < flags_.max_steps;
}

const LossLog& TrainingRun::losses() {
  losses_.flush();
  return losses_;
}

void TrainingRun::end_epoch() {
  // If --max-steps ended the epoch early, keep its losses for the run that resumes it.
  if (loader_.position().samples == 0) losses_.total = losses_.samples = 0;
  save();
}

void TrainingRun::save() {
  losses_.flush();
  if (checkpoint_) checkpoint_->save();
  last_save_ = std::chrono::steady_clock::now();
}

/// Signals and clocks differ between the ranks, so all follow the strongest request of any.
TrainingRun::Request TrainingRun::agree_on_request() const {
  if (!stop_) return Request::None;
  const bool is_due = flags_.checkpoint_interval &&
                      std::chrono::steady_clock::now() - last_save_ >= *flags_.checkpoint_interval;
  const Request own = stop_->requested() ? Request::Stop : is_due ? Request::Save : Request::None;
  const Tensor strongest = full({}, static_cast<int>(own));
  world_.all_reduce(strongest, dist::ReduceOp::Max);
  return static_cast<Request>(static_cast<int>(strongest.item()));
}

}  // namespace common
