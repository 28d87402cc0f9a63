#pragma once

// The loss that training and validation use, and the check that a run has not collapsed.

#include <functional>

#include "../common/steps.hpp"
#include "recipe.hpp"

namespace mlp {

/// The number of `targets` in each class.
std::vector<double> class_counts(const lockstep::Tensor& targets, const ModelSpec& spec);

/// Returns the loss of `loss_of`, but with the plan's label smoothing, class weights or Huber's
/// loss.
common::Criterion training_loss(const Plan& plan, lockstep::Device device);

/// Notices a run that has diverged, and has ended no better than a constant prediction. A table
/// with nothing to learn also ends there, but without diverging.
class CollapseCheck {
 public:
  explicit CollapseCheck(const Plan& plan);

  /// Takes an epoch's mean training loss. The run has diverged if that is twice its lowest so far.
  void end_epoch(double loss);
  /// Throws if the run has collapsed. `final_loss` measures the final weights on the training
  /// rows, and is called only if the run has diverged.
  void require_no_collapse(const std::function<double()>& final_loss) const;

  lockstep::StateDict state_dict() const;
  void load_state_dict(const lockstep::StateDict& state);

 private:
  double constant_loss_ = 0;  ///< The training loss of the best constant prediction.
  double lowest_loss_ = 0;    ///< It starts as the loss of an untrained model.
  bool has_diverged_ = false;
};

}  // namespace mlp
