#include <cstring>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/tracing/tracer.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/profiler.hpp>

namespace lockstep::dist {

using namespace detail;

Profiler::Profiler(ProcessGroup world)
    : world_(std::move(world)), outer_(exchange_tracer(nullptr)) {
  // If tracing is already on, share its tracer, so that the outer trace misses no span.
  tracer_ =
      outer_ != nullptr ? outer_->shared_from_this() : std::make_shared<Tracer>(world_.device());
  exchange_tracer(tracer_.get());
  start_ = Tracer::now();
}

Profiler::~Profiler() { exchange_tracer(outer_); }

std::vector<TraceSpan> Profiler::collect() const {
  tracer_->wait_for_gpu();
  std::vector<Span> own = tracer_->spans();
  std::erase_if(own, [this](const Span& span) { return span.start < start_; });
  const Tensor origin = tensor({start_});
  world_.all_reduce(origin, ReduceOp::Min);
  const std::int64_t zero = origin.to_vector<std::int64_t>()[0];

  std::vector<TraceSpan> all;
  const std::vector<std::string> parts =
      gather_text({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Span)}, world_);
  for (int rank = 0; rank < world_.size(); ++rank) {
    for (std::size_t at = 0; at < parts[rank].size(); at += sizeof(Span)) {
      Span span;
      std::memcpy(static_cast<void*>(&span), &parts[rank][at], sizeof(Span));
      all.push_back({span.name.data(), rank, span.track != Span::Track::Program, span.on_gpu,
                     static_cast<double>(span.start - zero) / 1e9,
                     static_cast<double>(span.duration) / 1e9});
    }
  }
  std::ranges::stable_sort(all, {}, &TraceSpan::start);
  return all;
}

}  // namespace lockstep::dist
