#pragma once

// Handing a tensor from one stage of a pipeline to the next, which does not know its shape.

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

void send_activation(const Tensor& output, const dist::ProcessGroup& stages);
/// A leaf that requires a gradient if what was sent does.
Tensor receive_activation(const dist::ProcessGroup& stages);
/// Collective. Returns the last stage's `output`.
Tensor share_last_activation(const Tensor& output, const dist::ProcessGroup& stages);

}  // namespace lockstep::detail
