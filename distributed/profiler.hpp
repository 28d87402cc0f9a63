#pragma once

/// \file
/// Collects the trace spans of all ranks from inside a program.

#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/non_copyable.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

/// A span of time in which one rank did something.
struct TraceSpan {
  /// What the rank did. docs/tracing.md lists the names that the library uses.
  std::string name;
  /// The rank that did it.
  int rank = 0;
  bool is_communication = false;  ///< True for a collective, a send or a receive.
  bool on_gpu = false;            ///< True if the times are the GPU's, not the host's.
  double start = 0;               ///< The seconds since the first rank made its profiler.
  /// The length of the span in seconds.
  double duration = 0;
};

/// Traces this rank for as long as it lives, so that the program can examine the spans itself.
class Profiler : detail::NonCopyable {
 public:
  /// Starts tracing the calling thread. `collect` gathers spans from the ranks of `world`.
  explicit Profiler(ProcessGroup world);
  /// Stops tracing, unless tracing was on before this profiler was made.
  ~Profiler();

  /// Returns the spans of all ranks that have ended so far, sorted by their start. It is a
  /// collective, and waits for the GPU.
  std::vector<TraceSpan> collect() const;

 private:
  ProcessGroup world_;
  std::shared_ptr<detail::Tracer> tracer_;
  detail::Tracer* outer_;
  std::int64_t start_;
};

}  // namespace lockstep::dist
