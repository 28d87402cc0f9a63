#pragma once

// Writes the file that LOCKSTEP_TRACE names, in Chrome's trace format. Each rank hands in its
// spans when it ends. That needs no collective, so a job that fails also leaves a trace.

#include <string>

#include <lockstep/core/tracing/tracer.hpp>

namespace lockstep::detail {

/// True if LOCKSTEP_TRACE names a file.
bool has_trace_file();
/// Throws if the trace file cannot be written, or if a file that is not a trace has its name.
void start_trace_file();
/// Returns the time at which this process began to trace. The file's times count from there,
/// because viewers read them as doubles. A double would round a time since 1970 to a quarter of a
/// microsecond, and adjacent spans would then overlap.
std::int64_t trace_origin();
/// Returns the tracer's spans as JSON, with times counted from `origin`. The viewer shows them as
/// one process, with the number `process` and the name `title`.
std::string trace_events(Tracer& tracer, int process, const std::string& title,
                         std::int64_t origin);
/// Appends `events` to the file. A trace with another origin is an earlier run's, and is replaced.
/// A `suffix` is put before the extension of the file's name. Only one host may write to a file,
/// because a network file system does not tell the others at once that it has been replaced.
void add_to_trace_file(const std::string& events, std::int64_t origin,
                       const std::string& suffix = "");

/// Returns the tracer for a thread that is not a rank, or null if tracing is off. Its spans are
/// appended when the process exits, with the exit code 1 if that fails. Throws if the file cannot
/// be written.
Tracer* tracer_outside_ranks();
/// Stops this process from tracing threads that are not ranks. A process calls this when the ranks
/// of its job write the file.
void stop_tracing_outside_ranks();

}  // namespace lockstep::detail
