#pragma once

// Measures a classifier on the test pictures.

#include "../common/reporter.hpp"
#include "data.hpp"

namespace cnn {

/// Says what the data, the model and the scores are.
common::Description describe(const Data& data, const lockstep::nn::Layer& net);

/// Returns the scores that `describe` lists. All ranks must call it.
common::Evaluation score(const Flags& flags, const Data& data, lockstep::nn::Layer& net,
                         const lockstep::dist::ProcessGroup& world);

}  // namespace cnn
