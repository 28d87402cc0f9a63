#pragma once

// Sends activations between the stages of a pipeline. The receiver does not know their shape in
// advance, so each is preceded by a small header.

#include <lockstep/distributed/device_mesh.hpp>

namespace lockstep::detail {

/// Sends `output` to the next stage.
void send_activation(const Tensor& output, const dist::ProcessGroup& stages);
/// Receives the previous stage's output, as a leaf. It requires a gradient if that output does.
Tensor receive_activation(const dist::DeviceMesh& mesh);
/// Sends the gradient of a received activation to the previous stage, or word that it has none.
void send_input_gradient(const Tensor& input, const dist::ProcessGroup& stages);
/// Receives the gradient of `output` from the next stage. It is undefined if there is none.
Tensor receive_output_gradient(const Tensor& output, const dist::ProcessGroup& stages);
/// Returns the last stage's `output` on every stage. This is a collective.
Tensor share_last_activation(const Tensor& output, const dist::DeviceMesh& mesh);

}  // namespace lockstep::detail
