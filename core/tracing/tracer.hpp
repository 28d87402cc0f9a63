#pragma once

// One rank's record of what it did, and when.

#include <array>
#include <deque>
#include <mutex>
#include <vector>

#include <lockstep/core/device.hpp>
#include <lockstep/core/stream.hpp>
#include <lockstep/core/trace.hpp>

namespace lockstep::detail {

struct Span {
  enum class Track : std::uint8_t { Program, Collectives, Sends, Receives };

  std::array<char, 40> name{};
  Track track = Track::Program;
  bool on_gpu = false;
  std::int64_t start = 0;  ///< Nanoseconds of the wall clock, which all hosts share.
  std::int64_t duration = 0;
};

class Tracer : public std::enable_shared_from_this<Tracer> {
 public:
  static constexpr std::size_t kMostSpans = 100'000;

  /// On a GPU, this waits for it once, to relate its clock to the host's.
  explicit Tracer(Device device);
  static std::int64_t now();

  /// The latest spans, oldest first. Those that a GPU has yet to finish are left out.
  std::vector<Span> spans();
  /// Until it has finished the spans so far.
  void wait_for_gpu();
  /// Null on the CPU, and while a graph is being captured, since its events could not be timed.
  Stream* timed_stream() const;

 private:
  friend struct OpenSpan;
  struct OnGpu {
    Span span;
    Event start, end;
  };

  void add(const Span& span);
  void add_finished_gpu_spans();

  Device device_;
  Stream* gpu_ = nullptr;
  std::mutex mutex_;
  std::deque<Span> spans_;
  std::deque<OnGpu> unfinished_;
  Event anchor_;  ///< A recent event, and its time by the host's clock.
  std::int64_t anchor_time_ = 0;
};

/// A span from its making until `close`. The GPU's work on the `timed` stream, if any, gets a span
/// too.
struct OpenSpan {
  OpenSpan(Tracer& owner, std::string_view name, Span::Track track, Stream* timed = nullptr);
  void close() noexcept;

  std::shared_ptr<Tracer> tracer;
  Span span;
  Stream* stream;
  Event start;
  OpenSpan* outer = nullptr;
};

/// Makes `tracer`, which may be null, the calling thread's. Returns the one before.
Tracer* exchange_tracer(Tracer* tracer);

}  // namespace lockstep::detail
