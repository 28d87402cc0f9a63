#pragma once

/// \file
/// The C++ type that stores a bfloat16 element.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// A 16-bit float that is the upper half of a float32. It has the same range, with 8 bits of
/// precision. It has no arithmetic: kernels call `widen` and compute in float32.
struct BFloat16 {
  BFloat16() = default;
  /// Rounds `value` to the nearest bfloat16, with ties to even. A NaN stays a NaN.
  LOCKSTEP_HOST_DEVICE explicit BFloat16(float value) {
    std::uint32_t wide = 0;
    std::memcpy(&wide, &value, sizeof(wide));
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    bits = is_nan ? 0x7fc0 : static_cast<std::uint16_t>((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
  }

  std::uint16_t bits;  ///< The sign, 8 bits of exponent and 7 bits of fraction.
};

/// Converts a `BFloat16` to float, which is exact. Returns a value of any other type unchanged.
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

/// The type that kernels compute in for elements of type `T`: float for `BFloat16`, or else `T`.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;

}  // namespace lockstep::detail
