#pragma once

#include <lockstep/distributed/ddp/reducer.hpp>

namespace lockstep::detail {

/// `backward(loss, count)` in a step that is being recorded as a graph, which cannot read a count
/// from its GPU. Anywhere else it does nothing, and returns false.
bool backward_without_reading(const Tensor& loss, const Tensor& count, const Reducer& exchange);

}  // namespace lockstep::detail
