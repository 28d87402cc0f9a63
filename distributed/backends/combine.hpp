#pragma once

#include <cstddef>
#include <span>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// out[i] = op(inputs[0][i], inputs[1][i], ...), always in that order, so that every rank that
/// computes it gets the same bits. There are two inputs or more, and `out` may be one of the first
/// two.
void combine(dist::ReduceOp op, DType dtype, std::span<const std::byte* const> inputs,
             std::byte* out, std::int64_t count);

}  // namespace lockstep::detail
