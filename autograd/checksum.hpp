#pragma once

#include <cstdint>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// 64 bits that depend on the tensor's dtype, shape and values, and not on its device or strides.
/// They tell accidents apart, not forgeries. Every release gives the same. Waits for the device.
std::uint64_t checksum(const Tensor& tensor);

}  // namespace lockstep
