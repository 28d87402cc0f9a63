#pragma once

// Sends activations between the stages of a pipeline. The receiver does not know their shape in
// advance, so each is preceded by a small header.

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Sends `output` to the next stage.
void send_activation(const Tensor& output, const dist::ProcessGroup& stages);
/// Receives the previous stage's output, as a leaf. It requires a gradient if that output does.
Tensor receive_activation(const dist::ProcessGroup& stages);
/// Returns the last stage's `output` on every stage. This is a collective.
Tensor share_last_activation(const Tensor& output, const dist::ProcessGroup& stages);

}  // namespace lockstep::detail
