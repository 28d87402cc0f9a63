#pragma once

#include <functional>
#include <limits>
#include <vector>

#include <lockstep/nn/module.hpp>

namespace common {

/// Keeps a moving average of a model's weights, and the average that had the lowest validation
/// loss. Each rank keeps only its own shards. A checkpoint can track it.
class EarlyStopping {
 public:
  /// Call it after `make_parallel`. With a `patience` of 0, it never asks to stop.
  EarlyStopping(const lockstep::nn::Module& net, std::int64_t patience);

  /// Updates the average. `steps` counts the optimizer's steps, including the one just taken.
  void step(std::int64_t steps);
  /// Calls `validation_loss` while the model has the averaged weights. If they are the best so far,
  /// keeps them and returns true.
  bool end_epoch(const std::function<double()>& validation_loss);
  /// Whether `patience` epochs have passed since the best one.
  bool should_stop() const { return patience_ > 0 && epochs_ - best_epoch_ >= patience_; }
  /// The epoch whose weights are kept, counted from 1. It is 0 until an epoch has ended, and the
  /// latest average is then what is kept.
  std::int64_t best_epoch() const { return best_epoch_; }

  /// Calls `use` while the model has the kept weights.
  void with_kept_weights(const std::function<void()>& use) const;
  /// Gives the model the kept weights for good.
  void load_kept_weights() const;

  lockstep::StateDict state_dict() const;
  void load_state_dict(const lockstep::StateDict& state);

 private:
  using Weights = std::vector<lockstep::Tensor>;
  Weights copy_weights() const;
  void load_weights(const Weights& weights) const;
  void with_weights(const Weights& weights, const std::function<void()>& use) const;

  std::vector<lockstep::NamedTensor> parameters_;
  std::int64_t patience_;
  Weights average_;
  Weights best_;
  double best_loss_ = std::numeric_limits<double>::infinity();
  std::int64_t best_epoch_ = 0;
  std::int64_t epochs_ = 0;
};

}  // namespace common
