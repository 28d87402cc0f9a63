#pragma once

/// \file
/// A checksum of a tensor, for comparing tensors across ranks and runs.

#include <cstdint>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// Returns a 64-bit hash of the tensor's dtype, shape and values. It does not depend on the device,
/// the strides or the release of Lockstep. It detects accidental changes, and is not cryptographic.
/// Waits for the device. Throws if the tensor is undefined.
std::uint64_t checksum(const Tensor& tensor);

}  // namespace lockstep
