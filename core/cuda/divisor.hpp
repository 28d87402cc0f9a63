#pragma once

#include <bit>
#include <cstdint>

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail::cuda {

/// A positive number that a kernel divides many indices by. A GPU has no instruction for integer
/// division, and takes dozens to divide in 64 bits. So an index below 2^31 is multiplied by a
/// reciprocal in 32 bits instead, by the method of Granlund and Montgomery. The result is exact.
class Divisor {
 public:
  explicit Divisor(std::int64_t value = 1) : value_(value) {
    if (value >= kLimit) return;  // The defaults give a quotient of 0.
    const auto divisor = static_cast<std::uint64_t>(value);
    shift_ = static_cast<int>(std::bit_width(divisor - 1));
    multiplier_ =
        static_cast<std::uint32_t>(((std::bit_ceil(divisor) - divisor) << 32) / divisor + 1);
  }

  LOCKSTEP_HOST_DEVICE std::int64_t value() const { return value_; }

  struct Result {
    std::int64_t quotient, remainder;
  };
  /// `index` must not be negative.
  LOCKSTEP_HOST_DEVICE Result divide(std::int64_t index) const {
    const auto low = static_cast<std::uint32_t>(index);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{low} * multiplier_ >> 32);
    const std::int64_t quotient = index < kLimit ? (low + high) >> shift_ : index / value_;
    return {quotient, index - quotient * value_};
  }

 private:
  static constexpr std::int64_t kLimit = std::int64_t{1} << 31;

  std::int64_t value_;
  std::uint32_t multiplier_ = 0;
  int shift_ = 31;
};

}  // namespace lockstep::detail::cuda
