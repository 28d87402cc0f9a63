#pragma once

#include <cstdint>

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// Returns number `counter` of the SplitMix64 random sequence whose seed is `key`. It keeps no
/// state, so threads can compute any part of the sequence in any order.
LOCKSTEP_HOST_DEVICE constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace lockstep::detail
