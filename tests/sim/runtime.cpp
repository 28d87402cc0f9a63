// The simulated CUDA runtime's devices, errors, streams and events.

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "machine.hpp"
#include "topology.hpp"

namespace sim {
namespace {

thread_local int selected_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

int device_count() {
  static const auto kCount = static_cast<int>(visible_gpus().size());
  return kCount;
}

Stream& real_stream(cudaStream_t stream) {
  if (stream == nullptr) fault("the default stream was used");
  return *stream;
}

/// Answers a query of a stream or an event. The first query of new work always returns "not ready",
/// to catch a caller that does not loop.
cudaError_t poll(const Clock& clock, bool polled_before) {
  if (machine().stalled || !polled_before) return cudaErrorNotReady;
  machine().host.merge(clock);
  std::erase_if(machine().deferred, [](const Machine::Deferred& deferred) {
    const bool due = machine().host.has_seen(deferred.stream, deferred.tick);
    if (due) deferred.action();
    return due;
  });
  return cudaSuccess;
}

}  // namespace

void fault(const std::string& what) {
  std::fprintf(stderr, "CUDA simulator fault: %s\n", what.c_str());
  std::abort();
}

Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

int current_device() {
  machine().contexts.insert(selected_device);
  return selected_device;
}

AsDevice::AsDevice(int device) : before_(std::exchange(selected_device, device)) {}
AsDevice::~AsDevice() { selected_device = before_; }

cudaError_t remember(cudaError_t error) { return last_error = error; }

Counters counters() {
  const std::scoped_lock lock(machine().mutex);
  return machine().counters;
}

std::set<int> contexts() {
  const std::scoped_lock lock(machine().mutex);
  return machine().contexts;
}

void stall_gpus() {
  const std::scoped_lock lock(machine().mutex);
  machine().stalled = true;
}

void stall_nccl() {
  const std::scoped_lock lock(machine().mutex);
  machine().nccl_stalled = true;
}

void break_network() {
  const std::scoped_lock lock(machine().mutex);
  machine().network_broken = true;
}

}  // namespace sim

using namespace sim;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "a simulated error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (device_count() == 0) return remember(cudaErrorNoDevice);
  *count = device_count();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const std::scoped_lock lock(machine().mutex);
  if (device < 0 || device >= device_count()) return remember(cudaErrorInvalidDevice);
  selected_device = device;
  current_device();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  if (attribute != cudaDevAttrMultiProcessorCount) fault("that attribute is not simulated");
  *value = 1;  // A tiny GPU, so that kernels have to loop even in small tests.
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (device < 0 || device >= device_count()) return remember(cudaErrorInvalidDevice);
  *properties = {};  // Only the UUID is simulated.
  properties->uuid.bytes[0] = static_cast<char>(visible_gpus().at(device));
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  const std::scoped_lock lock(machine().mutex);
  static int streams = 0;
  if (flags != cudaStreamNonBlocking) fault("a blocking stream was made");
  *stream = new Stream{.id = ++streams, .device = current_device(), .priority = priority};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  const std::scoped_lock lock(machine().mutex);
  ++machine().counters.stream_waits;
  Stream& stream = real_stream(handle);
  forbid_during_capture("cudaStreamQuery");
  if (stream.capture) fault("a stream was queried during its capture");
  return poll(stream.clock, std::exchange(stream.last_polled, stream.tick()) == stream.tick());
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const std::scoped_lock lock(machine().mutex);
  *event =
      new CUevent_st{.device = current_device(), .timed = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const std::scoped_lock lock(machine().mutex);
  if (!start->timed || !end->timed || start->capture || end->capture)
    fault("an event that keeps no time was timed");
  for (cudaEvent_t event : {start, end}) {
    for (const auto& [stream, tick] : event->clock.ticks) {
      if (tick > 0 && !machine().host.has_seen(stream, tick)) return remember(cudaErrorNotReady);
    }
  }
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::scoped_lock lock(machine().mutex);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  if (event->device != real_stream(stream).device)
    fault("an event met a stream of the wrong device");
  if (capture_record(event, stream)) return cudaSuccess;
  *event = {
      .device = event->device, .timed = event->timed, .recorded = true, .clock = stream->clock};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::scoped_lock lock(machine().mutex);
  forbid_during_capture("cudaEventQuery");
  if (event->capture) fault("an event of a capture was queried");
  return poll(event->clock, std::exchange(event->polled, true));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::scoped_lock lock(machine().mutex);
  if (!event->recorded) fault("a stream waited for an event that was never recorded");
  if (capture_wait(&real_stream(stream), event)) return cudaSuccess;
  real_stream(stream).clock.merge(event->clock);
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
