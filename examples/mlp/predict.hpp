#pragma once

#include "flags.hpp"
#include "model.hpp"

namespace mlp {

/// Runs the model of --load on each row of --predict, and writes the predictions as CSV to --output
/// or stdout. Notes on how the file was read go to stderr.
void predict(const Flags& flags, const ModelSpec& spec, lockstep::Device device);

}  // namespace mlp
