#pragma once

// The wrapper's `backward(loss, count)` gives a tensor outside the wrapper the gradient of a sum
// over items, which the program must divide itself. A step with that sum is wrong even on one rank,
// where no comparison of replicas could find it. So these functions check that it has been changed.

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Notes that the running pass is about to give the leaf `node` the gradient of a sum over `count`
/// items. It does nothing if a wrapper is going to divide that gradient.
void note_summed_gradient(const Node& node, double count);

/// Throws if one of the parameters has such a gradient, and nothing has changed it since.
void require_divided(const char* op, const std::vector<Tensor>& parameters);
/// Does the same for the parameters that have been stepped since, as by the user's own optimizer.
void require_divided_if_stepped(const char* op, const std::vector<Tensor>& parameters);

}  // namespace lockstep::detail
