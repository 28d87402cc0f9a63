#pragma once

#include <lockstep/core/capture/command_list.hpp>

namespace lockstep::detail {

/// A `CommandList` captured as a graph, which the GPU runs in one launch.
///
/// A graph always reads and writes the same addresses. So each launch first copies the step's
/// inputs into buffers that the graph owns. The tensors that outlive the step, such as its
/// gradients, are given the graph's memory as their own.
class CapturedGraph {
 public:
  /// Whether the device has room for the graph's copies of the inputs and dynamic arguments. That
  /// is the memory that a graph needs in addition to what running `list` needs.
  static bool has_room_for(const CommandList& list);
  /// Captures `list`, which must be closed, and launches the graph instead of running the list.
  explicit CapturedGraph(CommandList& list);

  /// Whether the graph does the same work as `list`, which must be closed.
  bool has_signature_of(const CommandList& list) const { return list.signature_ == signature_; }
  /// Whether the program still holds a tensor that the last launch computed. The next launch would
  /// overwrite it.
  bool has_results_in_use() const;
  /// Launches the graph instead of running `list`, which must have the graph's signature.
  void replay(CommandList& list);

  /// The total size of the step's temporaries. Running the step without the graph needs at most
  /// this much memory.
  std::int64_t bytes() const { return bytes_; }

 private:
  void launch(const CommandList& list);

  /// The groups whose collectives are in the graph. They come first, so that they are destroyed
  /// after it.
  std::vector<std::shared_ptr<void>> groups_;
  CommandList::Signature signature_;
  std::vector<std::shared_ptr<Storage>> results_;  ///< The temporaries that outlive the step.
  std::vector<Array> inputs_;                      ///< The graph's own copies of the inputs.
  Array dynamic_args_;                             ///< The dynamic arguments, on the device.
  std::int64_t bytes_ = 0;
  std::unique_ptr<DeviceGraph> graph_;
};

}  // namespace lockstep::detail
