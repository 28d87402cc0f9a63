#pragma once

#include "file_checks.hpp"

namespace common {

/// Throws if writing `output` would replace a file of another kind than its flag writes. The
/// content decides, and not the name. An empty file, a pipe and a device are always accepted.
void require_own_kind(const FlagFile& output);

}  // namespace common
