#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// The upper half of a float32: the same range, with 8 bits of precision. It is only for storing;
/// kernels `widen` it to compute.
struct BFloat16 {
  BFloat16() = default;
  /// Rounds to the nearest, and ties to even.
  LOCKSTEP_HOST_DEVICE explicit BFloat16(float value) {
    std::uint32_t wide = 0;
    std::memcpy(&wide, &value, sizeof(wide));
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    bits = is_nan ? 0x7fc0 : static_cast<std::uint16_t>((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
  }

  std::uint16_t bits;
};

template <class T>
LOCKSTEP_HOST_DEVICE auto widen(T value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const std::uint32_t wide = std::uint32_t{value.bits} << 16;
    float result = 0;
    std::memcpy(&result, &wide, sizeof(result));
    return result;
  } else {
    return value;
  }
}

/// The type that elements stored as `T` are computed in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;

}  // namespace lockstep::detail
