#pragma once

// The file that LOCKSTEP_TRACE names, in Chrome's trace format. Each rank adds its own part when it
// ends, with no collective, so a job that fails leaves a trace too.

#include <string>

#include <lockstep/core/tracing/tracer.hpp>

namespace lockstep::detail {

bool has_trace_file();
/// Empties it, the first time in a process. Throws if it cannot be written.
void start_trace_file();
/// When this process began to trace. Viewers read times as doubles, which would round those since
/// 1970 to a quarter of a microsecond, and so make neighbouring spans overlap.
std::int64_t trace_origin();
/// `process` numbers a part of the viewer, and `title` names it. Times count from `origin`.
void add_to_trace_file(Tracer& tracer, int process, const std::string& title, std::int64_t origin);

/// For a thread that is not a rank. What it holds is added when the process exits. Throws if the
/// file cannot be written.
Tracer* tracer_outside_ranks();
/// For a process whose job has the file.
void stop_tracing_outside_ranks();

}  // namespace lockstep::detail
