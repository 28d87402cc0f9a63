#pragma once

#include <lockstep/core/capture/command_list.hpp>

namespace lockstep::detail {

/// A command list as a graph, which the GPU runs in one launch. The graph always uses the same
/// memory. So inputs are copied in, and its memory is handed to the tensors that outlive the step.
class CapturedGraph {
 public:
  /// Whether the device has room for what a graph needs beyond the memory of running `list`.
  static bool has_room_for(const CommandList& list);
  /// Captures a closed list, and launches the graph in its place.
  explicit CapturedGraph(CommandList& list);

  bool has_signature_of(const CommandList& list) const { return list.signature_ == signature_; }
  /// Whether the program still holds a tensor that the last launch made, and the next would
  /// overwrite.
  bool has_results_in_use() const;
  /// Launches the graph in the place of a list with its signature.
  void replay(CommandList& list);

  /// The sizes of all its temporaries added up. Running the step takes no more than that.
  std::int64_t bytes() const { return bytes_; }

 private:
  void launch(const CommandList& list);

  std::vector<std::shared_ptr<void>> groups_;  ///< First, so that they outlive the graph.
  CommandList::Signature signature_;
  std::vector<std::shared_ptr<Storage>> results_;
  std::vector<Array> inputs_;
  Array live_values_;
  std::int64_t bytes_ = 0;
  std::unique_ptr<DeviceGraph> graph_;
};

}  // namespace lockstep::detail
