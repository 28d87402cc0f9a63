#pragma once

#include <functional>

#include "data.hpp"
#include "flags.hpp"

namespace mlp {

/// Runs on each rank once the data is loaded and the seed is set. It makes the model, and then
/// trains or evaluates it.
using RankMain = std::function<void(const Flags& flags, const Data& data,
                                    const lockstep::dist::ProcessGroup& world)>;

/// Parses the flags, starts the ranks, loads the data, and calls `rank_main` on each rank. With
/// --predict, it writes the predictions instead. Returns the exit code.
int run_program(Program program, int argc, const char* const* argv, const RankMain& rank_main);

}  // namespace mlp
