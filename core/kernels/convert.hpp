#pragma once

#include <lockstep/core/scalar.hpp>

namespace lockstep::detail {

/// Converts one element to another type, with the same result on every device.
///
/// In C++, converting a float that is outside the integer type's range is undefined. Here, a NaN or
/// a float outside int64's range becomes int64's lowest value, as on x86. A conversion to uint8
/// goes through int64 and keeps the low byte.
template <class To, class From>
LOCKSTEP_HOST_DEVICE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert<To>(widen(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    const bool fits = value >= From{-0x1p63} && value < From{0x1p63};
    return static_cast<To>(fits ? static_cast<std::int64_t>(value) : INT64_MIN);
  } else {
    return To(static_cast<Wide<To>>(value));
  }
}

/// Converts a `Scalar`. From one integer type to another it does not pass through double, so it
/// stays exact.
template <class To>
To convert(Scalar value) {
  const bool is_whole = std::is_integral_v<To> && !is_floating_point(value.dtype());
  return is_whole ? convert<To>(value.whole()) : convert<To>(value.real());
}

}  // namespace lockstep::detail
