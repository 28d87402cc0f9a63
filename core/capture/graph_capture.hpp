#pragma once

#include <functional>
#include <string>
#include <vector>

#include <lockstep/core/capture/command_list.hpp>

namespace lockstep::detail {

class Backend;

/// Watches the step that the calling thread runs while this object lives.
///
/// In a trial, the step's kernels are launched as usual, and the recording only notes what would
/// keep them out of a graph. Otherwise they are deferred: `backend()` returns a back end that
/// writes them to a command list.
class GraphCapture {
 public:
  /// A trial.
  GraphCapture();
  /// Defers the kernels. `before_giving_up` tells the other ranks that this one is about to run
  /// its list, whose collectives need theirs to run too.
  GraphCapture(CommandList& list, std::function<void()> before_giving_up);
  GraphCapture(const GraphCapture&) = delete;
  GraphCapture& operator=(const GraphCapture&) = delete;
  ~GraphCapture();

  /// The calling thread's, or null.
  static GraphCapture* current();
  /// The list that the calling thread's kernels for `device` go to, or null if they are launched.
  static CommandList* list_for(Device device);
  Backend& deferring_backend() { return *backend_; }

  /// Notes that the step cannot be a graph, and runs the kernels that were deferred so far. `what`
  /// completes the sentence "the step ...".
  void obstruct(const char* what);
  /// The same, and defers no more kernels.
  void give_up(const char* what);
  const std::string& obstacle() const { return obstacle_; }

  /// Work that is no part of the step, for the caller to do once the step has been queued.
  std::vector<std::function<void()>> afterwards;

 private:
  void run_list(bool for_good);

  CommandList* list_ = nullptr;
  std::function<void()> before_giving_up_;
  std::unique_ptr<Backend> backend_;
  std::string obstacle_;
};

/// For whatever needs the GPU's work to have happened, such as reading a value.
inline void refuse_capture(const char* what) {
  if (GraphCapture* recording = GraphCapture::current()) recording->obstruct(what);
}

}  // namespace lockstep::detail
