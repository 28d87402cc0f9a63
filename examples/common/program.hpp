#pragma once

// How a trainer starts: in `main`, and then on each rank.

#include <functional>

#include "flags.hpp"

namespace common {

/// Returns the exit code that `body` returns. If `body` throws, as it does for a bad flag, this
/// prints the error as one line after the name of the `program`, and returns 2.
///
/// It makes the process ignore SIGPIPE and SIGXFSZ. A write to a closed pipe, or past the limit on
/// file size, then returns an error that the trainer can explain.
int exit_code_of(const std::string& program, const std::function<int()>& body);

/// Applies --seed and --precision tf32 to this rank. Call it just before making the model, so that
/// the initial weights depend on the seed alone.
void prepare_rank(const Flags& flags);

}  // namespace common
