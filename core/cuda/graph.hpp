#pragma once

#include <memory>

namespace lockstep::detail::cuda {

/// If the calling thread is capturing a graph, keeps `resource` alive as long as that graph.
void keep_for_captured_graph(std::shared_ptr<const void> resource);

}  // namespace lockstep::detail::cuda
