#pragma once

#include <lockstep/core/message.hpp>
#include <lockstep/core/trace_file.hpp>
#include <lockstep/distributed/ending.hpp>
#include <lockstep/distributed/sharing.hpp>

namespace lockstep::detail {

/// Under LOCKSTEP_TRACE, traces the calling rank while it lives, and then adds that to the file.
class RankTrace {
 public:
  explicit RankTrace(const dist::ProcessGroup& world) : rank_(world.rank()) {
    if (!has_trace_file()) return;
    title_ = message("rank {} ({})", rank_,
                     world.device().is_cpu() ? world.backend() : to_string(world.device()));
    together(world, start_trace_file);
    tracer_ = std::make_shared<Tracer>(world.device());
    exchange_tracer(tracer_.get());
  }
  RankTrace(const RankTrace&) = delete;
  RankTrace& operator=(const RankTrace&) = delete;
  ~RankTrace() {
    if (!tracer_) return;
    exchange_tracer(nullptr);
    try {
      add_to_trace_file(*tracer_, rank_, title_);
    } catch (const Error& error) {
      report(error.what());
    }
  }

  void wait_for_gpu() const {
    if (tracer_) tracer_->wait_for_gpu();
  }

 private:
  int rank_;
  std::string title_;
  std::shared_ptr<Tracer> tracer_;
};

}  // namespace lockstep::detail
