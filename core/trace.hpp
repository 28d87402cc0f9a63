#pragma once

#include <string_view>

namespace lockstep {

namespace detail {
class Tracer;
struct OpenSpan;
/// The calling thread's, or null if nothing is being traced.
Tracer* current_tracer();
}  // namespace detail

/// Shows its own lifetime as a span in a trace. With no trace on, it costs about 30 instructions.
class TraceScope {
 public:
  /// A name's first 39 bytes are kept. Inside a scope of the same name it adds nothing.
  explicit TraceScope(std::string_view name) {
    if (detail::Tracer* tracer = detail::current_tracer()) open(*tracer, name);
  }
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope() {
    if (span_ != nullptr) close();
  }

 private:
  void open(detail::Tracer& tracer, std::string_view name);
  void close() noexcept;

  detail::OpenSpan* span_ = nullptr;
};

}  // namespace lockstep
