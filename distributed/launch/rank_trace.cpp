#include <utility>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/exception_text.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/rank_signals.hpp>
#include <lockstep/distributed/launch/rank_trace.hpp>
#include <lockstep/distributed/profiler.hpp>

namespace lockstep::detail {
namespace {

constexpr std::chrono::milliseconds kCheckSignalsEvery{20};

/// Starts the trace file, and returns the time that all ranks use as zero.
std::int64_t agree_on_origin(const dist::ProcessGroup& world) {
  const dist::Profiler discarded(world);  // This keeps the collectives below out of the trace.
  all_or_none(world, start_trace_file);
  const Tensor origin = tensor({trace_origin()});
  world.all_reduce(origin, dist::ReduceOp::Min);
  return origin.to_vector<std::int64_t>()[0];
}

}  // namespace

void RankTrace::start(const dist::ProcessGroup& world) {
  if (!has_trace_file()) return;
  rank_ = world.rank();
  title_ = message("rank {} ({})", rank_,
                   world.device().is_cpu() ? world.backend() : to_string(world.device()));
  origin_ = agree_on_origin(world);
  const std::scoped_lock lock(mutex_);
  tracer_ = std::make_shared<Tracer>(world.device());
  exchange_tracer(tracer_.get());
}

void RankTrace::wait_for_gpu() const {
  if (tracer_) tracer_->wait_for_gpu();
}

void RankTrace::finish() {
  if (!tracer_) return;
  exchange_tracer(nullptr);
  write_once();
}

/// The lock makes a second caller wait, so that it cannot end the process in the middle of a write.
void RankTrace::write_once() {
  const std::scoped_lock lock(mutex_);
  if (tracer_ && !std::exchange(written_, true))
    add_to_trace_file(*tracer_, rank_, title_, origin_);
}

void RankTrace::write_early() {
  try {
    write_once();
  } catch (...) {
    report(text_of(std::current_exception()));
  }
}

std::jthread RankTrace::write_on_signal() {
  return std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested() && RankSignals::fatal() == 0)
      std::this_thread::sleep_for(kCheckSignalsEvery);
    if (RankSignals::fatal() == 0) return;
    write_early();
    os::die_of(RankSignals::fatal());
  });
}

}  // namespace lockstep::detail
