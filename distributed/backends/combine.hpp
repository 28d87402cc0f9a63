#pragma once

#include <cstddef>
#include <span>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// In an all-reduce of up to this size, every rank combines all the data itself. In a larger one,
/// each rank combines one slice, which saves work but needs a second round of communication.
inline constexpr std::int64_t kSmallAllReduceBytes = 4096;

/// Computes `out[i] = op(inputs[0][i], inputs[1][i], ...)` for each element. It always combines
/// them in that order, so every rank that computes the result gets the same bits. There must be at
/// least two inputs, and `out` may be one of the first two.
void combine(dist::ReduceOp op, DType dtype, std::span<const std::byte* const> inputs,
             std::span<std::byte> out);

/// Turns sums over `ranks` ranks into averages. Integers are left as they are.
void divide_sums(DType dtype, std::span<std::byte> sums, std::int64_t ranks);

}  // namespace lockstep::detail
