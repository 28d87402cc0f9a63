#pragma once

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/cross_entropy.hpp>

namespace lockstep::detail {

/// Records `loss`, which comes from a finished `job` on `logits`. `count` is the divisor of a mean,
/// and is undefined for any other reduction.
Tensor record_cross_entropy(const Array& loss, const Tensor& logits, const CrossEntropyJob& job,
                            const Array& count);

}  // namespace lockstep::detail
