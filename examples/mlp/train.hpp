#pragma once

#include "../common/ranks.hpp"
#include "../common/steps.hpp"
#include "recipe.hpp"

namespace mlp {

/// Runs forward and backward on a replica's batch, and returns the batch's mean loss.
using ForwardBackward =
    std::function<lockstep::Tensor(common::ParallelModel& model, const lockstep::Tensor& x,
                                   const lockstep::Tensor& y, const common::Criterion& loss)>;

/// Loads the weights of --load into `net`, if that flag was given, and then trains or evaluates it.
/// A pipeline passes its own `forward_backward`; the default is `common::forward_backward`.
void train_or_evaluate(const Plan& plan, lockstep::nn::Layer& net, const common::Ranks& ranks,
                       const ForwardBackward& forward_backward = {});

}  // namespace mlp
