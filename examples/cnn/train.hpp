#pragma once

#include "data.hpp"

namespace cnn {

/// Trains `net`, which is on this rank's device, and saves it. All ranks must call it.
void train(const Flags& flags, const Data& data, lockstep::nn::Layer& net,
           const lockstep::dist::ProcessGroup& world);

}  // namespace cnn
