#pragma once

#include <functional>

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Runs the graph backward from `root`, whose gradient is `seed`.
void run_backward(std::shared_ptr<Node> root, Array seed, bool retain_graph);

/// From inside a pass: calls `callback` if the pass ends in an exception. It must not throw.
void on_failed_backward(std::function<void()> callback);

}  // namespace lockstep::detail
