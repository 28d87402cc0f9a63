#pragma once

#include "flags.hpp"
#include "model.hpp"

namespace mlp {

/// Writes a CSV row for each row of --predict, to --output or stdout. Notes go to stderr.
void predict(const Flags& flags, const ModelSpec& spec, lockstep::Device device);

}  // namespace mlp
