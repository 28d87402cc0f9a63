#pragma once

// Checks of the files that the flags name. Failing after the last epoch would lose the training.

#include "flags.hpp"

namespace mlp {

void require_writable(const std::string& flag, const std::string& path, bool must_be_regular);
/// Only --save may replace --load's file, which it does once the new model is whole.
void require_separate_files(const Flags& flags);

}  // namespace mlp
