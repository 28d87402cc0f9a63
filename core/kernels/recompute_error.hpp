#pragma once

#include <lockstep/core/kernels/bad_index.hpp>

namespace lockstep::detail {

/// The kind of `BadIndex` with which `recompute` reports that its function gave another result.
constexpr auto kRecomputedOtherResult = static_cast<BadIndex::Kind>(UINT8_MAX);

}  // namespace lockstep::detail
