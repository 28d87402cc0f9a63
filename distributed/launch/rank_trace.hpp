#pragma once

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/profiler.hpp>

namespace lockstep::detail {

/// If LOCKSTEP_TRACE is set, this traces the calling rank for as long as it lives, and then adds
/// the spans to the trace file.
class RankTrace : NonCopyable {
 public:
  explicit RankTrace(const dist::ProcessGroup& world) : rank_(world.rank()) {
    if (!has_trace_file()) return;
    title_ = message("rank {} ({})", rank_,
                     world.device().is_cpu() ? world.backend() : to_string(world.device()));
    origin_ = agree_on_origin(world);
    tracer_ = std::make_shared<Tracer>(world.device());
    exchange_tracer(tracer_.get());
  }
  ~RankTrace() {
    if (!tracer_) return;
    exchange_tracer(nullptr);
    try {
      add_to_trace_file(*tracer_, rank_, title_, origin_);
    } catch (const Error& error) {
      report(error.what());
    }
  }

  void wait_for_gpu() const {
    if (tracer_) tracer_->wait_for_gpu();
  }

 private:
  /// Starts the trace file, and returns the time that all ranks use as zero.
  static std::int64_t agree_on_origin(const dist::ProcessGroup& world) {
    const dist::Profiler discarded(world);  // This keeps the collectives below out of the trace.
    all_or_none(world, start_trace_file);
    const Tensor origin = tensor({trace_origin()});
    world.all_reduce(origin, dist::ReduceOp::Min);
    return origin.to_vector<std::int64_t>()[0];
  }

  int rank_;
  std::int64_t origin_ = 0;
  std::string title_;
  std::shared_ptr<Tracer> tracer_;
};

}  // namespace lockstep::detail
