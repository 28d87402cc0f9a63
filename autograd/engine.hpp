#pragma once

#include <functional>

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

struct PassOptions {
  bool retain_graph = false;
  /// Set when the root is a mean over this many items, and the seed makes a sum of it.
  std::optional<double> count = {};
  /// A bool on the device. If it is there and false, the leaves get zeros.
  Array has_items = {};
};

/// Runs the graph backward from `root`, whose gradient is `seed`.
void run_backward(std::shared_ptr<Node> root, Array seed, const PassOptions& options);

/// From inside a pass: what it was started with.
const PassOptions& running_pass();

/// From inside a pass: calls `callback` if the pass ends in an exception. It must not throw.
void on_failed_backward(std::function<void()> callback);

}  // namespace lockstep::detail
