#pragma once

// Refuses dropout and noise on the result of `x[mask]`, if `x` is a part of a batch. One rank would
// number the chosen rows through the whole batch. A part cannot do so, because it does not know how
// many rows the mask has chosen in the other parts.

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::detail {

/// Notes that `mask` has chosen `count` entries of `x`.
void note_masked_rows(const Tensor& x, const Tensor& mask, std::int64_t count);
/// Throws if the first dimension of `input` holds such entries. `op` is about to apply dropout.
void require_unmasked_rows(const char* op, const Tensor& input);
/// Throws if a random tensor of this `shape` is noise for such entries. Its size may equal their
/// number by chance. So it counts as their noise only once it has changed along with that number.
void require_unmasked_noise(const char* op, const Shape& shape);

}  // namespace lockstep::detail
