#pragma once

// The entry point of graph capture. `dist::StepGraph` wraps each call of its step in a
// `GraphCapture`, collects the step's kernels in a `CommandList`, and turns a list that repeats
// into a `CapturedGraph`.

#include <functional>
#include <string>
#include <vector>

#include <lockstep/core/capture/command_list.hpp>

namespace lockstep::detail {

class Backend;

/// Observes the step that the calling thread runs while this object lives. It has two modes.
///
/// In a trial, kernels are launched as usual, and this object only notes whether the step does
/// anything that a graph cannot do. Otherwise kernels are deferred: `backend()` returns a backend
/// that appends them to a command list.
class GraphCapture : NonCopyable {
 public:
  /// Starts a trial.
  GraphCapture();
  /// Starts deferring kernels to `list`. `before_stopping` is called if deferring has to stop
  /// before the step ends. It must tell the other ranks to run their lists too, since this rank's
  /// collectives cannot finish without theirs.
  GraphCapture(CommandList& list, std::function<void()> before_stopping);
  ~GraphCapture();

  /// The calling thread's capture, or null if it has none.
  static GraphCapture* current();
  /// The list that the calling thread's kernels for `device` are deferred to, or null if they are
  /// launched at once.
  static CommandList* list_for(Device device);
  /// The backend that appends to the list. A trial has none.
  Backend& deferring_backend() { return *backend_; }

  /// Notes that this call of the step cannot be a graph, and runs the kernels deferred so far.
  /// Later kernels are still deferred, unless the list had collectives. `what` is the reason, and
  /// completes the sentence "the step ...".
  void refuse(const char* what);
  /// Like `refuse`, but always stops deferring.
  void stop_deferring(const char* what);
  /// The first reason why the step cannot be a graph. Empty if there is none.
  const std::string& obstacle() const { return obstacle_; }

  /// Work that must stay out of the graph. The owner of this object runs it once the step's kernels
  /// have been launched.
  std::vector<std::function<void()>> after_step;

 private:
  void run_list(bool stop);

  CommandList* list_ = nullptr;
  std::function<void()> before_stopping_;
  std::unique_ptr<Backend> backend_;
  std::string obstacle_;
};

/// Call this before anything that a graph cannot do, such as reading a value on the host. It runs
/// any deferred kernels, and marks this call of the step as not capturable. `what` completes the
/// sentence "the step ...". It does nothing outside a `GraphCapture`.
inline void refuse_capture(const char* what) {
  if (GraphCapture* capture = GraphCapture::current()) capture->refuse(what);
}

}  // namespace lockstep::detail
