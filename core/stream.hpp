#pragma once

// Streams, events and graphs, as CUDA defines them, behind interfaces that the CPU can implement
// too.

#include <memory>

namespace lockstep::detail {

/// A point in a stream's work. The event has passed once all the work queued before it has
/// finished. It holds the backend's own handle. A null event has always passed.
using Event = std::shared_ptr<void>;

/// A queue of device work, which runs in order. Launching a kernel returns as soon as the kernel is
/// queued. Two streams run independently, unless one waits for an event of the other.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Returns an event that passes when the work queued so far has finished.
  virtual Event record() = 0;
  /// Makes this stream's later work wait until `event` has passed. The host does not wait.
  virtual void wait(const Event& event) = 0;
  /// Returns at once whether `event`, which must belong to this device, has passed.
  virtual bool is_complete(const Event& event) = 0;
  /// Makes the host wait for all work queued so far.
  virtual void synchronize() = 0;

  /// Like `record`, but the event also keeps the time at which it passes. That makes it slower.
  virtual Event record_time() { return nullptr; }
  /// The time between two events from `record_time`. Both must be this device's, and have passed.
  virtual double seconds_between(const Event& /*start*/, const Event& /*end*/) { return 0; }
};

/// Device work that was captured once and can be launched many times. The graph owns the memory
/// that was allocated during its capture.
class DeviceGraph {
 public:
  virtual ~DeviceGraph() = default;
  /// Queues all of the graph's work on the compute stream.
  virtual void launch() = 0;
};

/// The CPU's stream. A CPU kernel has finished when its call returns, so nothing needs ordering.
class ImmediateStream final : public Stream {
 public:
  Event record() override { return nullptr; }
  void wait(const Event& /*event*/) override {}
  bool is_complete(const Event& /*event*/) override { return true; }
  void synchronize() override {}
};

}  // namespace lockstep::detail
