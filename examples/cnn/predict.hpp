#pragma once

#include "flags.hpp"

namespace cnn {

/// Writes the class of each picture of --predict as CSV. If a picture cannot be read, it throws
/// and writes nothing.
void predict(const Flags& flags, lockstep::Device device);

}  // namespace cnn
