// The simulated stream capture and graphs.
//
// A capture stores the calls that are made on its streams. Launching the graph repeats those calls,
// with the same arguments, on the launch's stream and on side streams that the graph owns. So all
// the simulator's other checks apply inside a graph too.

#include <algorithm>
#include <utility>

#include "machine.hpp"

namespace sim {

struct Capture {
  /// One captured call: some work, the record of an event, or a wait for an event.
  struct Step {
    int stream_index;  ///< The index in `streams`. The capture began on 0.
    std::function<void(cudaStream_t)> work = {};  ///< Empty for a record or a wait.
    std::size_t waits_for = SIZE_MAX;             ///< For a wait, the step that recorded the event.
    Clock clock = {};
  };

  int index_of(cudaStream_t stream) const {
    return static_cast<int>(std::ranges::find(streams, stream) - streams.begin());
  }

  std::vector<cudaStream_t> streams;
  std::vector<Clock> clocks;  ///< For each stream, the work that comes before its next step.
  std::vector<Step> steps;
};

namespace {

thread_local bool capturing = false;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

void join(cudaStream_t stream, const std::shared_ptr<Capture>& capture) {
  stream->capture = capture;
  capture->streams.push_back(stream);
  capture->clocks.emplace_back();
}

}  // namespace

void forbid_during_capture(const char* call) {
  if (capturing && thread_mode != cudaStreamCaptureModeRelaxed)
    fault(std::string(call) + " is forbidden during capture");
}

bool captured(cudaStream_t stream, std::function<void(cudaStream_t)> replay) {
  if (stream == nullptr || !stream->capture) return false;
  Capture& capture = *stream->capture;
  const int stream_index = capture.index_of(stream);
  ++capture.clocks[stream_index].ticks[stream_index];
  capture.steps.push_back({stream_index, std::move(replay)});
  return true;
}

bool capture_record(cudaEvent_t event, cudaStream_t stream) {
  if (!stream->capture) return false;
  Capture& capture = *stream->capture;
  *event = {.device = event->device,
            .recorded = true,
            .capture = stream->capture,
            .step = capture.steps.size()};
  capture.steps.push_back({.stream_index = capture.index_of(stream),
                           .clock = capture.clocks[capture.index_of(stream)]});
  return true;
}

bool capture_wait(cudaStream_t stream, cudaEvent_t event) {
  if (!event->capture && !stream->capture) return false;
  if (!event->capture) fault("a captured stream waited for work from before the capture");
  Capture& capture = *event->capture;
  if (capture.streams.empty()) fault("a stream waited for an event of a capture that has ended");
  if (!stream->capture) join(stream, event->capture);
  capture.clocks[capture.index_of(stream)].merge(capture.steps[event->step].clock);
  capture.steps.push_back({.stream_index = capture.index_of(stream), .waits_for = event->step});
  return true;
}

}  // namespace sim

using namespace sim;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUgraph_st {
  std::vector<Capture::Step> steps;
  std::size_t stream_count;
  bool has_priorities;
};

struct CUgraphExec_st {
  std::vector<Capture::Step> steps;
  std::vector<cudaStream_t> streams;
};

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::scoped_lock lock(machine().mutex);
  if (mode != cudaStreamCaptureModeThreadLocal) fault("only thread-local capture is simulated");
  if (stream == nullptr || stream->capture || std::exchange(capturing, true))
    fault("a capture began on the default stream, or inside another");
  join(stream, std::make_shared<Capture>());
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::scoped_lock lock(machine().mutex);
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!capture || capture->index_of(stream) != 0 || !std::exchange(capturing, false))
    fault("a capture ended on another stream or thread than it began");
  for (int stream_index = 0; stream_index < std::ssize(capture->streams); ++stream_index) {
    const std::int64_t work = capture->clocks[stream_index].ticks[stream_index];
    if (work > 0 && !capture->clocks[0].has_seen(stream_index, work))
      fault("a capture ended before a side stream had rejoined it");
    capture->streams[stream_index]->capture = nullptr;
  }
  const bool has_priorities = std::ranges::any_of(capture->streams, &Stream::priority);
  *graph = new CUgraph_st{std::exchange(capture->steps, {}),
                          std::exchange(capture->streams, {}).size(), has_priorities};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  if (graph->has_priorities && (flags & cudaGraphInstantiateFlagUseNodePriority) == 0)
    fault("a graph was instantiated without the priorities of its streams");
  *executable = new CUgraphExec_st{graph->steps, std::vector<cudaStream_t>(graph->stream_count)};
  for (cudaStream_t& stream : (*executable)->streams)
    cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  std::unique_lock lock(machine().mutex);
  if (stream->device != current_device() || stream->device != executable->streams[0]->device)
    fault("a graph was launched with the wrong current device");
  ++machine().counters.graph_launches;
  if (machine().stalled) return cudaSuccess;
  const std::int64_t launches = machine().counters.launches;
  std::map<std::size_t, Clock> events;
  for (std::size_t i = 0; i < executable->steps.size(); ++i) {
    const Capture::Step& step = executable->steps[i];
    cudaStream_t stream_index =
        step.stream_index == 0 ? stream : executable->streams[step.stream_index];
    if (step.work) {
      lock.unlock();
      step.work(stream_index);
      lock.lock();
    } else if (step.waits_for == SIZE_MAX) {
      events[i] = stream_index->clock;
    } else {
      stream_index->clock.merge(events.at(step.waits_for));
    }
  }
  machine().counters.launches = launches;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  for (cudaStream_t stream : executable->streams) cudaStreamDestroy(stream);
  delete executable;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
