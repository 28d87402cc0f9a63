#pragma once

#include <bit>
#include <limits>

#include <lockstep/core/bfloat16.hpp>

namespace lockstep::detail::cpu {

template <class T>
using OrderKey = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;

/// Returns an integer that is ordered as `value` is, or in reverse. The two zeros get the same key.
/// A NaN gets `nan_key`. Integers can be compared without a branch, and sorted by their digits.
template <class T>
OrderKey<T> order_key(T value, bool reverse, OrderKey<T> nan_key) {
  using Key = OrderKey<T>;
  const Key flip = reverse ? -1 : 0;
  if constexpr (std::is_integral_v<T>) {
    return Key{value} ^ flip;
  } else {
    // A float's bits are its sign, followed by an integer that grows with its magnitude.
    const auto bits = std::bit_cast<Key>(widen(value));
    const Key magnitude = bits & std::numeric_limits<Key>::max();
    // These shifts give -1 for a negative number and 0 for any other. They avoid branches.
    const Key sign = bits >> std::numeric_limits<Key>::digits;
    const Key key = ((magnitude ^ sign) - sign) ^ flip;
    constexpr auto kInfinity = std::bit_cast<Key>(std::numeric_limits<Wide<T>>::infinity());
    const Key is_nan = (kInfinity - magnitude) >> std::numeric_limits<Key>::digits;
    return (key & ~is_nan) | (nan_key & is_nan);
  }
}

}  // namespace lockstep::detail::cpu
