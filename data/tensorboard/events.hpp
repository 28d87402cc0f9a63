#pragma once

// Encodes the messages of TensorBoard's files. events.cpp defines these functions, or
// no_events.cpp in a build without protozero. `time` is in seconds since 1970.

#include <cstdint>
#include <string>

namespace lockstep::detail {

/// Throws in a build without protozero.
void require_event_support();

/// Returns the message that starts a file.
std::string version_event(double time);
/// Returns the message which says that a run starts again at `step`.
std::string restart_event(double time, std::int64_t step);
std::string scalar_event(double time, std::int64_t step, const std::string& tag, float value);

}  // namespace lockstep::detail
