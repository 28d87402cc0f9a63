#pragma once

#include <cuda_bf16.h>

namespace sim {

/// NVIDIA's own conversions, so that the simulator does not share the library's.
struct BFloat16 {
  BFloat16() = default;
  BFloat16(float value) : stored(__float2bfloat16(value)) {}
  operator float() const { return __bfloat162float(stored); }

  __nv_bfloat16_raw stored;
};

}  // namespace sim
