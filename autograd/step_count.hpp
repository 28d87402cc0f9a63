#pragma once

#include <cstdint>

namespace lockstep::detail {

/// How far the calling thread's training has come: its backward passes, counting those before the
/// checkpoint that it has restored. Restarts use it to recognise a failure that repeats.
std::int64_t& step_count();

}  // namespace lockstep::detail
