#include "progress.hpp"

namespace mlp {

using namespace lockstep;

Progress::Progress(const Flags& flags, const Data& data, nn::Module& net,
                   optim::Optimizer& optimizer, data::DataLoader<2>& loader, const Ranks& ranks)
    : flags_(flags),
      loader_(loader),
      world_(ranks.world),
      epoch_samples_(data.train.size()),
      losses_(ranks.replicas) {
  if (flags.checkpoint.empty()) return;
  dist::Checkpoint& checkpoint = checkpoint_.emplace(flags.checkpoint, world_);
  checkpoint.track("model", net);
  checkpoint.track("optimizer", optimizer);
  checkpoint.track("loader", loader);
  checkpoint.track("steps", steps_);
  checkpoint.track("epoch_loss", losses_.total);
  checkpoint.track("epoch_samples", losses_.samples);
  checkpoint.require_same("the training data", data.train.fingerprint());
  checkpoint.require_same("--optimizer", flags.adamw          ? "adamw"
                                         : flags.momentum > 0 ? "sgd with momentum"
                                                              : "sgd");
  checkpoint.require_same("--seed", concat(flags.seed));
  checkpoint.mention_changes("--batch-size", concat(flags.global_batch_size(world_.size())));
  checkpoint.mention_changes("--load", flags.load);
  checkpoint.mention_changes("--lr", concat(flags.lr));
  checkpoint.mention_changes("--momentum", concat(flags.momentum));
  checkpoint.mention_changes("--dropout", concat(data.spec.dropout));
  checkpoint.mention_changes(
      "--precision", std::array{"fp32", "tf32", "bf16"}.at(static_cast<int>(flags.precision)));
  checkpoint.mention_changes("--schedule", flags.cosine_schedule
                                               ? concat("cosine over ", flags.epochs, " epochs")
                                               : "constant");
  checkpoint.mention_changes("the strategy", describe_strategy(flags));
  checkpoint.restore();
  // The schedule is run up to here again, so that new flags take effect.
  optimizer.set_lr(flags.lr);
  stop_.emplace();
}

std::int64_t Progress::place_in_schedule() const {
  const std::int64_t batch = flags_.global_batch_size(world_.size());
  return loader_.position().epoch * loader_.size() +
         (loader_.position().samples + batch - 1) / batch;
}

bool Progress::has_more() const { return !stopped_ && has_steps_left(); }

bool Progress::has_steps_left() const {
  return loader_.position().epoch < flags_.epochs && steps_ < flags_.max_steps;
}

bool Progress::step(const Tensor& loss, std::int64_t rows) {
  losses_.add(++steps_, loss, rows);
  stopped_ = stop_ && world_.any(stop_->requested());
  // An epoch that has had its last batch is finished, even after a signal, and `end_epoch` saves.
  const bool is_last = loader_.position().samples == epoch_samples_;
  if (stopped_ || (steps_ % flags_.checkpoint_every == 0 && !is_last)) save();
  return is_last || has_more();
}

bool Progress::must_leave_epoch() const {
  return stopped_ && loader_.position().samples > 0 && steps_ < flags_.max_steps;
}

const LossLog& Progress::losses() {
  losses_.settle();
  return losses_;
}

void Progress::end_epoch() {
  if (loader_.position().samples == 0) losses_.total = losses_.samples = 0;
  save();
}

void Progress::save() {
  losses_.settle();
  if (checkpoint_) checkpoint_->save();
}

}  // namespace mlp
