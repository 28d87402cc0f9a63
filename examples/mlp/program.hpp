#pragma once

#include <functional>

#include "data.hpp"
#include "flags.hpp"

namespace mlp {

/// Makes the model, whose seed has been set, and trains or evaluates it.
using RankMain = std::function<void(const Flags& flags, const Data& data,
                                    const lockstep::dist::ProcessGroup& world)>;

/// Reads the flags, starts the ranks, and loads the data on each. Returns the exit code.
int run_program(Program program, int argc, const char* const* argv, const RankMain& rank_main);

}  // namespace mlp
