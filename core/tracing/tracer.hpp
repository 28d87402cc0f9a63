#pragma once

// Collects the spans of one rank. A span is a named interval of time, on the host or on the GPU.

#include <array>
#include <deque>
#include <mutex>
#include <vector>

#include <lockstep/core/device.hpp>
#include <lockstep/core/stream.hpp>
#include <lockstep/core/trace.hpp>

namespace lockstep::detail {

struct Span {
  /// A trace viewer shows each track in rows of its own.
  enum class Track : std::uint8_t { Program, Collectives, Sends, Receives };

  std::array<char, 40> name{};
  Track track = Track::Program;
  bool on_gpu = false;
  std::int64_t start = 0;  ///< In nanoseconds of the wall clock, so that hosts can be compared.
  std::int64_t duration = 0;
};

class Tracer : public std::enable_shared_from_this<Tracer> {
 public:
  /// Beyond this number, the oldest spans are dropped.
  static constexpr std::size_t kMaxSpans = 100'000;

  /// If `device` is a GPU, this synchronises with it once, to match its clock to the host's.
  explicit Tracer(Device device);
  static std::int64_t now();

  /// Returns the spans that are kept, oldest first. It omits GPU spans that have not finished yet.
  std::vector<Span> spans();
  /// Waits until the GPU has finished all the spans that have been closed so far.
  void wait_for_gpu();
  /// Returns the GPU stream whose work can be timed. It returns null on the CPU, and also during a
  /// graph capture, because captured events have no times.
  Stream* timed_stream() const;

 private:
  friend struct OpenSpan;
  struct PendingGpuSpan {
    Span span;
    Event start, end;
  };

  void add(const Span& span);
  void add_finished_gpu_spans();

  Device device_;
  Stream* gpu_ = nullptr;
  std::mutex mutex_;
  std::deque<Span> spans_;
  std::deque<PendingGpuSpan> unfinished_;
  /// A recent GPU event whose time on the host's clock, `anchor_time_`, is known. The GPU reports
  /// only the time between two events, so all GPU times are measured from this one.
  Event anchor_;
  std::int64_t anchor_time_ = 0;
};

/// A span that runs from its construction until `close`. If a `timed` stream is given, the work
/// that is queued on it in that interval gets a second span, with the GPU's own times.
struct OpenSpan {
  OpenSpan(Tracer& owner, std::string_view name, Span::Track track, Stream* timed = nullptr);
  void close() noexcept;

  std::shared_ptr<Tracer> tracer;
  Span span;
  Stream* stream;
  Event start;
  OpenSpan* outer = nullptr;  ///< The span of the enclosing `TraceScope`, if there is one.
};

/// Sets the calling thread's tracer, which may be null, and returns the previous one.
Tracer* exchange_tracer(Tracer* tracer);

}  // namespace lockstep::detail
