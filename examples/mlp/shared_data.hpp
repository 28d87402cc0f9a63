#pragma once

#include "data.hpp"

namespace mlp {

/// Calls `load_data` on one rank of each host, and gives the result to the others through shared
/// memory. Ranks share only if they have the same `command_line` and the same files. All ranks must
/// call this. Throws on all of them if loading fails, or if they end up with different data.
Data load_shared_data(const DataSource& source, const Flags& flags, const std::string& command_line,
                      const lockstep::dist::ProcessGroup& world);

}  // namespace mlp
