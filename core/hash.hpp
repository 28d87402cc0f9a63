#pragma once

#include <cstdint>

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// The number at place `counter` of the random sequence that `key` names (SplitMix64).
LOCKSTEP_HOST_DEVICE constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace lockstep::detail
