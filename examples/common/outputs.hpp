#pragma once

// Keeps a run's outputs from destroying or revealing anything.

#include <string>
#include <vector>

#include "flags.hpp"

namespace common {

/// The files that a checkpoint keeps in `folder`, the newest first.
std::vector<std::string> checkpoint_files(const std::string& folder);

/// Checks all outputs before the run starts, and makes them no more readable than the inputs.
/// `inputs` and `outputs` are the files of the program's own flags, and `flags` has the others.
///
/// Throws if an output's folder is missing, if a file of another kind has its name, or if it is the
/// same file as an input or another output. --save alone may name the file of --load.
void prepare_outputs(const Flags& flags, std::vector<FlagFile> inputs,
                     std::vector<FlagFile> outputs);

}  // namespace common
