#pragma once

// The state and helpers that the simulator's files share.
//
// Simulated work runs as soon as it is queued, so a missing wait between streams never gives a
// wrong result. The simulator detects it with vector clocks instead. Each stream has a clock, and
// each range of memory remembers which streams used it, and when. If one of two uses is a write and
// no chain of events orders them, that is a fault, even if a real GPU might have got lucky.

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <cuda_runtime.h>

#include "simulator.hpp"

namespace sim {

/// A vector clock. For each stream, it holds the number of operations known to have finished.
struct Clock {
  std::map<int, std::int64_t> ticks;

  bool has_seen(int stream, std::int64_t tick) const {
    const auto found = ticks.find(stream);
    return found != ticks.end() && found->second >= tick;
  }
  void merge(const Clock& other) {
    for (const auto& [stream, tick] : other.ticks) ticks[stream] = std::max(ticks[stream], tick);
  }
};

struct Capture;

}  // namespace sim

struct CUevent_st {  // NOLINT(readability-identifier-naming): CUDA's header names it.
  int device;
  bool timed = false;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  bool recorded = false;
  bool polled = false;
  sim::Clock clock = {};
  /// If the event was last recorded during a capture, these give that capture and its step.
  std::shared_ptr<sim::Capture> capture = {};
  std::size_t step = 0;
};

struct CUstream_st {  // NOLINT(readability-identifier-naming): CUDA's header names it.
  int id;
  int device;
  int priority = 0;
  sim::Clock clock = {};
  std::int64_t last_polled = 0;
  std::shared_ptr<sim::Capture> capture = {};

  std::int64_t tick() { return clock.ticks[id]; }
};

namespace sim {

using Stream = CUstream_st;

/// Prints which rule was broken, and aborts.
[[noreturn]] void fault(const std::string& what);

/// The state of the simulated machine, as this process sees it.
struct Machine {
  std::mutex mutex;  ///< Held by every entry point.
  Clock host;        ///< The work that the host has waited for.
  Counters counters;
  std::set<int> contexts;
  bool stalled = false;
  bool nccl_stalled = false;
  bool network_broken = false;
  /// An action to run once the host has waited for operation `tick` of `stream`.
  struct Deferred {
    int stream;
    std::int64_t tick;
    std::function<void()> action;
  };
  std::vector<Deferred> deferred;
};
Machine& machine();

/// Returns the calling thread's current device. Like almost every CUDA call, it creates a context
/// on that device.
int current_device();
/// Makes another device current while this object lives.
class AsDevice {
 public:
  explicit AsDevice(int device);
  AsDevice(const AsDevice&) = delete;
  AsDevice& operator=(const AsDevice&) = delete;
  ~AsDevice();

 private:
  int before_;
};

/// Stores `error` for cudaGetLastError, and returns it.
cudaError_t remember(cudaError_t error);

/// One piece of queued work, while it runs. Device memory can be accessed only during an operation.
/// The destructor checks the operation's accesses for races with other streams.
class Operation {
 public:
  /// `stream` must belong to the current device, and must not be the default stream.
  Operation(const char* name, cudaStream_t stream);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  /// These three check a range of device memory, and make it accessible until the operation ends.
  void reads(const void* start, std::size_t bytes) { uses(start, bytes, false); }
  void writes(void* start, std::size_t bytes) { uses(start, bytes, true); }
  void uses(const void* start, std::size_t bytes, bool write, bool accessible = true);
  /// Checks a range as if it were written, but leaves it inaccessible. That is much faster for a
  /// large range.
  void claims(void* start, std::size_t bytes) { uses(start, bytes, true, false); }

  /// Runs `action` once the host has waited for this operation.
  void when_host_has_waited(std::function<void()> action);

 private:
  struct Use;

  std::string name_;
  Stream& stream_;
  std::vector<Use> uses_;
};

// Graph capture. Call these functions with the mutex held.

/// If `stream` is being captured, stores `replay` and returns true. Each launch of the graph calls
/// `replay`, which must repeat the captured call on the stream that it is given.
bool captured(cudaStream_t stream, std::function<void(cudaStream_t)> replay);
/// These two return true if the call was added to a capture. The caller then has nothing to do.
bool capture_record(cudaEvent_t event, cudaStream_t stream);
bool capture_wait(cudaStream_t stream, cudaEvent_t event);
/// Reports a fault if the calling thread is capturing, unless it is in CUDA's relaxed capture mode.
void forbid_during_capture(const char* call);

bool is_device_address(const void* address);

}  // namespace sim
