#pragma once

#include <cuda_bf16.h>

namespace sim {

/// A bfloat16 that uses NVIDIA's conversions, so that the simulator cannot share a bug in
/// Lockstep's.
struct BFloat16 {
  BFloat16() = default;
  BFloat16(float value) : stored(__float2bfloat16(value)) {}
  operator float() const { return __bfloat162float(stored); }

  __nv_bfloat16_raw stored;
};

}  // namespace sim
