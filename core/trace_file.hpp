#pragma once

// The file that LOCKSTEP_TRACE names, in Chrome's trace format. Each rank adds its own part when it
// ends, with no collective, so a job that fails leaves a trace too.

#include <string>

#include <lockstep/core/tracer.hpp>

namespace lockstep::detail {

bool has_trace_file();
/// Empties it, the first time in a process. Throws if it cannot be written.
void start_trace_file();
/// `process` numbers a row of the viewer, and `title` names it.
void add_to_trace_file(Tracer& tracer, int process, const std::string& title);

/// For threads that are not ranks. What it holds is added when the process exits.
Tracer* tracer_outside_ranks();
/// For a process whose job has the file.
void stop_tracing_outside_ranks();

}  // namespace lockstep::detail
