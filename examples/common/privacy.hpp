#pragma once

// A model, its predictions and a report all reveal something of the data that they were made from.

#include <string>
#include <vector>

#include "file_checks.hpp"

namespace common {

/// Closes the outputs to the group and to other users, unless they may read all the `inputs`. It
/// narrows this process's umask for new files, and the permissions of those `outputs` that exist.
/// Throws if one of these is too open and cannot be changed.
void limit_permissions(const std::vector<FlagFile>& inputs, const std::vector<FlagFile>& outputs);

/// Returns `text` with only the file's name wherever it has one of `paths` in quotes.
std::string without_folders(std::string text, const std::vector<std::string>& paths);

}  // namespace common
