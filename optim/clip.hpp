#pragma once

/// \file
/// Gradient clipping.

#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::optim {

/// Scales the gradients in place so that their norm, taken as one long vector, is at most
/// `max_norm`. Returns the norm before scaling as a scalar, without waiting for the device.
/// `norm_type` is the p of the p-norm, and may be infinity. Parameters without a gradient are
/// skipped. The norm is right even if the gradients' squares do not fit in their dtype.
///
/// Call it between `backward` and `step`. If the parameters or their gradients are sharded, it is a
/// collective, and the norm covers all shards. Throws if `max_norm` is negative, if `norm_type` is
/// not positive, or if the last backward pass ran under `no_sync`.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                       double norm_type = 2);

}  // namespace lockstep::optim
