#pragma once

#include <memory>

namespace lockstep::detail {

/// A point in a stream's work, as its back end marks it. Null when that work is already done.
using Event = std::shared_ptr<void>;

/// An ordered queue of device work. A kernel call returns once its work is queued.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Marks the work queued so far.
  virtual Event record() = 0;
  /// Holds back this stream's later work until `event` has passed. The host does not wait.
  virtual void wait(const Event& event) = 0;
  /// For an event of this device. Does not wait.
  virtual bool has_passed(const Event& event) = 0;
  /// Makes the host wait for all work queued so far.
  virtual void synchronize() = 0;

  /// A mark that also notes the device's time. It costs more than `record`.
  virtual Event record_time() = 0;
  /// For two such marks of this device that have passed.
  virtual double seconds_between(const Event& start, const Event& end) = 0;
};

/// Captured device work. It keeps for itself the memory that was allocated during the capture.
class DeviceGraph {
 public:
  virtual ~DeviceGraph() = default;
  /// Queues it all on the compute stream.
  virtual void launch() = 0;
};

/// The CPU's stream: its work is done by the time a call returns, so there is nothing to order.
class ImmediateStream final : public Stream {
 public:
  Event record() override { return nullptr; }
  void wait(const Event& /*event*/) override {}
  bool has_passed(const Event& /*event*/) override { return true; }
  void synchronize() override {}
  Event record_time() override { return nullptr; }
  double seconds_between(const Event& /*start*/, const Event& /*end*/) override { return 0; }
};

}  // namespace lockstep::detail
