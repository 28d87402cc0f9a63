#pragma once

// Sends activations between the stages of a pipeline. The receiver does not know their shape in
// advance, so each is preceded by a small header.

#include <lockstep/distributed/device_mesh.hpp>

namespace lockstep::detail {

/// Sends `output` to the next stage.
void send_activation(const Tensor& output, const dist::ProcessGroup& stages);
/// Receives the previous stage's output, as a leaf. It requires a gradient if that output does.
Tensor receive_activation(const dist::DeviceMesh& mesh);

/// The gradient of an activation, which may be undefined, and the count that it was seeded with.
struct CountedGradient {
  Tensor gradient;
  double count = 0;
};
/// Sends the gradient of a received activation to the previous stage.
void send_input_gradient(const CountedGradient& sent, const dist::ProcessGroup& stages);
/// Receives the gradient of `output` from the next stage.
CountedGradient receive_output_gradient(const Tensor& output, const dist::ProcessGroup& stages);

/// Returns the last stage's `output` on every stage. This is a collective.
Tensor share_last_activation(const Tensor& output, const dist::DeviceMesh& mesh);

}  // namespace lockstep::detail
