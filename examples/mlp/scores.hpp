#pragma once

// The loss that the MLP is trained on, and the scores by which it is judged.

#include "../common/steps.hpp"
#include "data.hpp"

namespace mlp {

/// Mean squared error for regression, and cross-entropy for classification.
common::Criterion loss_of(const ModelSpec& spec);

/// Describes the scores that `evaluate` returns, of which docs/scores.md has the list.
common::Scoring scoring_of(const ModelSpec& spec);

/// Scores `net` and the baseline on the test samples. Errors are in the label's own units. All
/// ranks must call it, and all get the same result.
common::Evaluation evaluate(lockstep::nn::Layer& net, const Data& data,
                            const lockstep::dist::ProcessGroup& replicas);

}  // namespace mlp
