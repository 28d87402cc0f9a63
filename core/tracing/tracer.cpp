#include <chrono>
#include <utility>

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/core/tracing/tracer.hpp>

namespace lockstep {
namespace detail {
namespace {

thread_local Tracer* own_tracer = nullptr;
thread_local OpenSpan* innermost = nullptr;

std::int64_t nanoseconds(double seconds) { return static_cast<std::int64_t>(seconds * 1e9); }

}  // namespace

Tracer* current_tracer() { return own_tracer != nullptr ? own_tracer : tracer_outside_ranks(); }
Tracer* exchange_tracer(Tracer* tracer) { return std::exchange(own_tracer, tracer); }

Tracer::Tracer(Device device) : device_(device) {
  if (device.is_cpu()) return;
  gpu_ = &backend(device).compute_stream();
  anchor_ = gpu_->record_time();
  gpu_->synchronize();
  anchor_time_ = now();
}

std::int64_t Tracer::now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Stream* Tracer::timed_stream() const {
  return gpu_ != nullptr && gpu_ == &backend(device_).compute_stream() ? gpu_ : nullptr;
}

void Tracer::add(const Span& span) {
  if (spans_.size() == kMaxSpans) spans_.pop_front();
  spans_.push_back(span);
}

void Tracer::add_finished_gpu_spans() {
  for (; !unfinished_.empty() && gpu_->is_complete(unfinished_.front().end);
       unfinished_.pop_front()) {
    auto& [span, start, end] = unfinished_.front();
    const double since_anchor = gpu_->seconds_between(anchor_, start);
    span.on_gpu = true;
    span.start = anchor_time_ + nanoseconds(since_anchor);
    // Move the anchor forward every second. CUDA reports times as floats, which lose precision over
    // long intervals.
    if (since_anchor > 1) std::tie(anchor_, anchor_time_) = std::tie(start, span.start);
    // Measure the end from the anchor too, so that rounding cannot make adjacent spans overlap.
    span.duration = anchor_time_ + nanoseconds(gpu_->seconds_between(anchor_, end)) - span.start;
    add(span);
  }
}

void Tracer::wait_for_gpu() {
  if (gpu_ == nullptr) return;
  const std::scoped_lock lock(mutex_);
  for (const PendingGpuSpan& span : unfinished_) gpu_->wait(span.end);
  gpu_->synchronize();
  while (!unfinished_.empty()) add_finished_gpu_spans();
}

std::vector<Span> Tracer::spans() {
  const std::scoped_lock lock(mutex_);
  add_finished_gpu_spans();
  return {spans_.begin(), spans_.end()};
}

OpenSpan::OpenSpan(Tracer& owner, std::string_view name, Span::Track track, Stream* timed)
    : tracer(owner.shared_from_this()),
      stream(timed),
      start(timed != nullptr ? timed->record_time() : nullptr) {
  std::size_t length = std::min(name.size(), span.name.size() - 1);
  // Do not truncate the name in the middle of a UTF-8 character.
  while (length > 0 && length < name.size() && (name[length] & 0xc0) == 0x80) --length;
  name.copy(span.name.data(), length);
  span.track = track;
  span.start = Tracer::now();
}

void OpenSpan::close() noexcept {
  span.duration = Tracer::now() - span.start;
  const std::scoped_lock lock(tracer->mutex_);
  try {
    tracer->add(span);
    if (stream == nullptr) return;
    if (tracer->unfinished_.size() < Tracer::kMaxSpans)
      tracer->unfinished_.push_back({span, start, stream->record_time()});
    tracer->add_finished_gpu_spans();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A destructor must not throw. The next operation will meet the same failed device, or the same
    // lack of memory, and report it.
  }
}

}  // namespace detail

using namespace detail;

void TraceScope::open(Tracer& tracer, std::string_view name) {
  if (innermost != nullptr && name == innermost->span.name.data()) return;
  span_ = new OpenSpan(tracer, name, Span::Track::Program, tracer.timed_stream());
  span_->outer = std::exchange(innermost, span_);
}

void TraceScope::close() noexcept {
  const std::unique_ptr<OpenSpan> span(span_);
  innermost = span->outer;
  span->close();
}

}  // namespace lockstep
