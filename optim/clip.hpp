#pragma once

#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::optim {

/// Scales the gradients so that their norm, taken as one vector, is at most `max_norm`. Returns the
/// norm that they had, without waiting for the device. `norm_type` may be infinity.
///
/// Call it between `backward` and `step`. If the parameters or their gradients are spread over
/// ranks, it is collective, and the norm is that of the whole.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                       double norm_type = 2);

}  // namespace lockstep::optim
