#pragma once

#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

/// Something that one rank did. docs/tracing.md lists the library's own names.
struct TraceSpan {
  std::string name;
  int rank = 0;
  bool is_communication = false;  ///< A collective or a message, beside the program's own spans.
  bool on_gpu = false;            ///< The GPU's time for it, and not the host's.
  double start = 0;               ///< Seconds since the profiler was made.
  double duration = 0;
};

/// Traces this rank while it lives, for a program that wants to look at the spans itself.
class Profiler {
 public:
  explicit Profiler(ProcessGroup world);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Collective. Every rank's spans that have ended so far, in the order of their starts.
  std::vector<TraceSpan> collect() const;

 private:
  ProcessGroup world_;
  std::shared_ptr<detail::Tracer> tracer_;
  detail::Tracer* outer_;
  std::int64_t start_;
};

}  // namespace lockstep::dist
