#pragma once

/// \file
/// Marks a stretch of your own code as a span in a trace.

#include <string_view>

#include <lockstep/core/non_copyable.hpp>

namespace lockstep {

namespace detail {
class Tracer;
struct OpenSpan;
/// Returns the calling thread's tracer, or null if tracing is off.
Tracer* current_tracer();
}  // namespace detail

/// Records its own lifetime as a named span, which shows in the `LOCKSTEP_TRACE` file and in a
/// `dist::Profiler`. When tracing is off, a scope costs about 30 instructions.
class TraceScope : detail::NonCopyable {
 public:
  /// Starts a span, and keeps the first 39 bytes of `name`. A scope directly inside another of the
  /// same name records nothing. Throws an `Error` if the trace file cannot be written.
  explicit TraceScope(std::string_view name) {
    if (detail::Tracer* tracer = detail::current_tracer()) open(*tracer, name);
  }
  /// Ends the span.
  ~TraceScope() {
    if (span_ != nullptr) close();
  }

 private:
  void open(detail::Tracer& tracer, std::string_view name);
  void close() noexcept;

  detail::OpenSpan* span_ = nullptr;
};

}  // namespace lockstep
