#pragma once

// Sends activations and their gradients between the stages of a pipeline, in the background. The
// receiver does not know an activation's shape in advance, so each is preceded by a small header.

#include <vector>

#include <lockstep/distributed/device_mesh.hpp>

namespace lockstep::detail {

/// The sends or the receives that together carry one activation or gradient.
using Handover = std::vector<dist::Work>;
/// Waits until all of them are done.
void wait_for_all(const Handover& handover);

/// An activation whose header has arrived, and whose elements may still be on their way.
struct IncomingActivation {
  /// Waits for the activation, and returns it as a leaf. It requires a gradient if the sender's
  /// tensor does. The calling thread's random numbers go on from where the sender's stopped.
  Tensor take(const dist::DeviceMesh& mesh) const;

  Tensor header;
  Tensor generator;  ///< Undefined unless the sender has drawn from its generator.
  Tensor values;
  Handover handover = {};
};
/// Starts to send `output` to the next stage.
Handover send_activation(const Tensor& output, const dist::ProcessGroup& stages);
/// Waits until the previous stage has started to send its next output, and starts to receive it.
IncomingActivation receive_activation(const dist::ProcessGroup& stages);

/// The gradient of an activation, which may be undefined, and the count that it was seeded with.
struct CountedGradient {
  Tensor gradient;
  double count = 0;
};
/// A gradient that the next stage may not even have computed yet.
struct IncomingGradient {
  /// Waits for the gradient.
  CountedGradient take() const;

  Tensor header;
  Tensor values;
  Handover handover = {};
};
/// Starts to send the gradient of `input`, a received activation, to the previous stage.
Handover send_input_gradient(const Tensor& input, double count, const dist::ProcessGroup& stages);
/// Starts to receive the gradient of `output` from the next stage.
IncomingGradient receive_output_gradient(const Tensor& output, const dist::ProcessGroup& stages);

/// Returns the last stage's `output` on every stage. This is a collective.
Tensor share_last_activation(const Tensor& output, const dist::DeviceMesh& mesh);

}  // namespace lockstep::detail
