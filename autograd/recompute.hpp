#pragma once

/// \file
/// Trading time for activation memory.

namespace lockstep::detail {

/// Whether this thread is running a function for the second time, in backward. A layer that updates state in
/// forward, such as running statistics, leaves it alone then.
bool is_recomputing();

}  // namespace lockstep::detail
