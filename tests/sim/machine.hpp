#pragma once

// What the simulator's parts share.
//
// Work runs at the moment it is queued, so results never show a missing wait. Instead each stream
// has a vector clock, and each range of memory remembers who used it at what time. Two uses that no
// chain of events orders are a fault, whichever way a real GPU would have happened to run them.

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

/// For each stream, the number of its operations that are known to have finished.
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
  /// Set if it was last recorded during a capture: which one, and which of its steps.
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

/// Prints the broken rule and aborts.
[[noreturn]] void fault(const std::string& what);

struct Machine {
  std::mutex mutex;  ///< Held by every entry point.
  Clock host;        ///< What the host has waited for.
  Counters counters;
  std::set<int> contexts;
  bool stalled = false;
  bool nccl_stalled = false;
  bool network_broken = false;
  /// To be done once the host has waited for a stream's operation.
  struct Deferred {
    int stream;
    std::int64_t tick;
    std::function<void()> action;
  };
  std::vector<Deferred> deferred;
};
Machine& machine();

/// The calling thread's. Asking makes a context on it, as almost every CUDA call does.
int current_device();
/// Makes another device current for a while.
class AsDevice {
 public:
  explicit AsDevice(int device);
  AsDevice(const AsDevice&) = delete;
  AsDevice& operator=(const AsDevice&) = delete;
  ~AsDevice();

 private:
  int before_;
};

/// Keeps an error for cudaGetLastError, and returns it.
cudaError_t remember(cudaError_t error);

/// One piece of queued work, while it runs. Device memory is unreadable outside of one.
class Operation {
 public:
  /// `stream` must be a real one, of the current device.
  Operation(const char* name, cudaStream_t stream);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  /// These check a range of device memory, and make it accessible.
  void reads(const void* start, std::size_t bytes) { uses(start, bytes, false); }
  void writes(void* start, std::size_t bytes) { uses(start, bytes, true); }
  void uses(const void* start, std::size_t bytes, bool write, bool accessible = true);
  /// Checks a range as if it were written, but leaves it protected. That is far quicker for a large
  /// one.
  void claims(void* start, std::size_t bytes) { uses(start, bytes, true, false); }

  void when_host_has_waited(std::function<void()> action);

 private:
  struct Use;

  std::string name_;
  Stream& stream_;
  std::vector<Use> uses_;
};

// Graphs. These are called with the mutex held.

/// If `stream` is being captured, keeps `again`, which makes the same call on another stream at
/// each launch, and returns true.
bool captured(cudaStream_t stream, std::function<void(cudaStream_t)> again);
/// These return true if the call belongs to a capture, and is thereby done.
bool capture_record(cudaEvent_t event, cudaStream_t stream);
bool capture_wait(cudaStream_t stream, cudaEvent_t event);
/// Faults if the calling thread is capturing, and has not relaxed the rules.
void forbid_during_capture(const char* call);

bool is_device_address(const void* address);

}  // namespace sim
